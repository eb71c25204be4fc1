package resume

import (
	"context"
	"net/http"
	"sync/atomic"
)

// How far a client may fall behind its call before it must read from the store.
const (
	feedBatches = 32
	feedBytes   = 1 << 20
)

// feed takes a call's events to the client that made it, without a round trip
// through the store and without letting that client hold the call up.
type feed struct {
	batches  chan []frame
	poll     chan struct{} // the server has closed its own connection
	gone     chan struct{} // closed when the client no longer reads
	queued   atomic.Int64
	retry    atomic.Int64 // the reconnection time that the server has set, if any
	detached atomic.Bool  // the client's connection has ended

	// These are written under the call's lock, and read once batches is closed.
	closed   bool
	diverted bool    // the rest is in the store
	answer   *answer // the response was not a stream
	refusal  error   // the call failed before its response began
}

func (f *feed) open() {
	f.batches, f.poll, f.gone = make(chan []frame, feedBatches), make(chan struct{}, 1), make(chan struct{})
}

func (f *feed) close() {
	if !f.closed {
		f.closed = true
		close(f.batches)
	}
}

func (f *feed) divert() {
	if !f.closed {
		f.diverted = true
		f.close()
	}
}

func (f *feed) askToPoll() {
	select {
	case f.poll <- struct{}{}:
	default:
	}
}

func (f *feed) send(ctx context.Context, frames []frame) {
	if f.closed || len(frames) == 0 || f.detached.Load() {
		return
	}
	// What is not stored can only be delivered here, so then the call waits.
	behind := f.queued.Load() > feedBytes || len(f.batches) == feedBatches
	if behind && frames[0].index != noIndex {
		f.divert()
		return
	}
	f.queued.Add(sizeOf(frames))
	select {
	case f.batches <- frames:
	case <-f.gone:
	case <-ctx.Done():
	}
}

func sizeOf(frames []frame) (size int64) {
	for _, f := range frames {
		size += int64(len(f.data))
	}
	return size
}

// deliver answers the client that made the call.
func (c *call) deliver(ctx context.Context, w http.ResponseWriter) error {
	h, f := c.s.h, &c.feed
	out := c.s.newEventWriter(w, cursor{stream: c.name, index: noIndex})
	out.head = func() *http.Header { return c.head.Load() }
	out.serverRetry = &f.retry
	defer out.close()

	end := out.relay(ctx, f.batches, f.poll, func(frames []frame) { f.queued.Add(-sizeOf(frames)) })
	close(f.gone)
	switch {
	case end != sourceEnded:
	case f.refusal != nil:
		return f.refusal
	case f.answer != nil:
		h.writeAnswer(w, *f.answer)
	case f.diverted:
		info, err := h.stat(ctx, c.s.key.Key(c.name))
		stored := storedCall{StreamInfo: info, requests: c.in.requests}
		if err == nil {
			stored, err = parseStoredCall(info)
		}
		if err != nil {
			out.fail(c.in, c.in.requests, storeFault(err))
			break
		}
		end = h.followCall(ctx, out, c.in, stored)
	}
	f.detached.Store(true)
	if end == clientGone && c.s.detachedCalls() > h.limits.DetachedCalls {
		c.stop(errDetached)
	}
	return nil
}

package storecheck

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/store"
)

// actor is one goroutine of a round. Its calls go into the round's history.
type actor struct {
	*round

	random *rand.Rand
	client store.EventStore
}

// pause sleeps for n pauses on average, and reports whether the round goes on.
func (a actor) pause(ctx context.Context, n int) bool {
	return ledger.Sleep(ctx, time.Duration(a.random.Float64()*float64(2*n)*float64(a.w.Pause)))
}

// insist repeats a call until the store has answered it.
func (a actor) insist(ctx context.Context, call func() *op) (o *op) {
	ledger.Retry(ctx, func() bool {
		o = call()
		return o.err == nil || errors.Is(o.err, store.ErrEventsPurged) || errors.Is(o.err, store.ErrNotFound)
	})
	return o
}

func (a actor) record(ctx context.Context, o *op, call func() error) *op {
	o.call = time.Now()
	o.err = call()
	o.ret = time.Now()
	if o.err == nil || errors.Is(o.err, store.ErrConflict) {
		ledger.Progress(ctx)
	}
	a.w.Ledger.Add("store: calls to "+string(o.kind), 1)

	a.mu.Lock()
	defer a.mu.Unlock()
	a.ops = append(a.ops, o)
	if o.kind == opAppend && o.err == nil {
		a.next = max(a.next, o.stored.Index+int64(len(o.payloads)))
	}
	return o
}

func (a actor) append(ctx context.Context, expected *int64) *op {
	o := &op{kind: opAppend, expected: expected}
	for range 1 + a.random.IntN(16) {
		o.payloads = append(o.payloads, a.payload())
	}
	a.record(ctx, o, func() (err error) {
		o.stored, err = a.client.Append(ctx, store.AppendRequest{Key: a.key, Events: o.payloads, ExpectedIndex: expected})
		return err
	})
	switch {
	case o.err == nil:
		a.w.Ledger.Add(AckedEvents, len(o.payloads))
	case errors.Is(o.err, store.ErrOutcomeUnknown):
		a.w.Ledger.Add("store: appends of unknown outcome", 1)
	case errors.Is(o.err, store.ErrConflict):
		a.w.Ledger.Add("store: appends that lost a race", 1)
	case errors.Is(o.err, store.ErrFull):
		a.w.Ledger.Add("store: appends refused for want of room", 1)
	}
	return o
}

func (a actor) read(ctx context.Context, cursor int64) *op {
	return a.replay(ctx, &op{kind: opRead, cursor: cursor}, new(atomic.Int64))
}

func (a actor) replay(ctx context.Context, o *op, position *atomic.Int64) *op {
	return a.record(ctx, o, func() error {
		for e, err := range a.client.After(ctx, a.key, o.cursor, store.AfterOptions{Follow: o.kind == opFollow}) {
			if err != nil {
				return err
			}
			o.events = append(o.events, e)
			position.Store(e.Index + 1)
		}
		return nil
	})
}

func (a actor) stat(ctx context.Context) *op {
	o := &op{kind: opStat}
	return a.record(ctx, o, func() (err error) {
		o.info, err = a.client.Stat(ctx, a.key)
		return err
	})
}

func (a actor) purge(ctx context.Context, through int64) *op {
	return a.record(ctx, &op{kind: opPurge, cursor: through}, func() error { return a.client.Purge(ctx, a.key, through) })
}

func (a actor) seal(ctx context.Context) *op {
	return a.record(ctx, &op{kind: opSeal}, func() error { return a.client.Seal(ctx, a.key) })
}

func (a actor) close(ctx context.Context) *op {
	return a.record(ctx, &op{kind: opClose}, func() error { return a.client.CloseSession(ctx, a.key.SessionKey()) })
}

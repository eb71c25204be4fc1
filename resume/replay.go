package resume

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

func (s *session) serveGet(ctx context.Context, w http.ResponseWriter, in *request) (err error) {
	if !acceptsEventStream(in.Header) {
		return errAccept
	}
	standalone := s.state.Load().Standalone
	id := in.Header.Get(headerCursor)
	if id == "" {
		if err := s.authenticate(ctx, in); err != nil {
			return err
		}
		return s.serveStandalone(ctx, w, in, cursor{stream: standalone, index: noIndex})
	}

	defer func() {
		if err != nil {
			s.h.observeResume(err)
		}
	}()
	at, err := parseCursor(id)
	if err != nil {
		return err
	}
	if err := s.authenticate(ctx, in); err != nil {
		return err
	}
	if at.stream == standalone {
		return s.serveStandalone(ctx, w, in, at)
	}
	return s.resumeCall(ctx, w, in, at)
}

func (h *Handler) observeResume(err error) {
	h.observer(Observation{Kind: KindResume, Outcome: outcomeOf(err)})
}

func (s *session) resumeCall(ctx context.Context, w http.ResponseWriter, in *request, at cursor) error {
	h := s.h
	if at.index == endIndex {
		return errEnded
	}
	info, err := h.stat(ctx, s.key.Key(at.stream))
	if errors.Is(err, store.ErrNotFound) {
		return errCursor
	} else if err != nil {
		return storeFault(err)
	}
	c, err := parseStoredCall(info)
	if err != nil {
		return storeFault(err)
	}
	from, complete, err := h.resumePoint(ctx, c, at.index)
	if err != nil {
		return err
	}
	if from < c.First-1 {
		h.observeResume(errPurged)
	} else {
		h.observeResume(nil)
	}
	at.index, at.padded = from, at.padded && from == at.index
	out := s.newEventWriter(w, at)
	defer out.close()
	if out.prime() && !complete {
		h.followCall(ctx, out, in, c)
	}
	return nil
}

// resumePoint returns the index to replay after, which is never the client's
// if that is past the end, and whether the client needs nothing more.
func (h *Handler) resumePoint(ctx context.Context, c storedCall, index int64) (from int64, complete bool, err error) {
	last := max(c.Next-1, 0) // renewing a stream that the store has lost leaves it empty
	if !c.Sealed || index < last-1 {
		return min(index, last), false, nil
	}
	// The tail is long enough to hold an error for each request.
	var final record
	beforeFaults := max(c.First, c.Next-int64(len(c.requests))) - 1
	err = h.scan(ctx, c.Key, beforeFaults, c.Epoch, func(e store.Event) (err error) {
		if final, err = decodeRecord(e.Data); final.kind != kindFault {
			beforeFaults = e.Index
		}
		return err
	})
	switch {
	case errors.Is(err, store.ErrEventsPurged) || err == nil && final.end == "":
		return min(index, last), false, nil
	case err != nil:
		return 0, false, storeFault(err)
	case final.end == OutcomeCancelled && index <= last, final.end != OutcomeOK && index == last:
		// The TypeScript client reconnects after anything but a result, until it gets 405.
		return 0, false, errEnded
	case final.kind == kindFault && index > last:
		return beforeFaults, false, nil
	default:
		return min(index, last), index >= last, nil
	}
}

// followCall sends a call's stored events after out's cursor, and makes sure
// that the call ends for this client whatever becomes of its writer.
func (h *Handler) followCall(ctx context.Context, out *eventWriter, in *request, c storedCall) relayEnd {
	var group sync.WaitGroup
	defer group.Wait()
	reading, cancel := until(ctx, h.alive)
	defer cancel(nil)

	waiting, err := h.waiting(reading, c, out.at.index)
	batches, from := make(chan []frame), out.at.index
	group.Go(func() {
		defer close(batches)
		if err == nil {
			err = h.followFrames(reading, c.Key, from, c.Epoch, func(frames []frame) error { return handOver(reading, batches, frames) })
		}
	})
	if !c.Sealed {
		group.Go(func() {
			err := h.awaitWriterLoss(reading, c)
			if err == nil {
				h.log.fault("call failed", in, errLost)
				err = h.amend(reading, c, func(waiting pending) []record { return faultRecords(waiting, errLost) })
			}
			if err != nil {
				cancel(err)
			}
		})
	}

	end := out.relay(ctx, batches, nil, func(frames []frame) {
		for _, f := range frames {
			waiting.settle(f.record)
		}
	})
	switch {
	case ctx.Err() != nil:
		return clientGone
	case end != sourceEnded:
		return end
	case h.alive.Err() != nil && out.sendAway():
		return sentAway
	case reading.Err() != nil:
		out.fail(in, waiting, storeFault(context.Cause(reading)))
	case err != nil:
		out.fail(in, waiting, storeFault(err))
	case c.Sealed && c.First == c.Next:
		out.fail(in, waiting, errPurged)
	default:
		out.fail(in, waiting, errUnstored)
	}
	return callEnded
}

// awaitWriterLoss returns nil once nobody writes the call. Its replica may be
// alive and done with it, if the store has rolled back the ending; that shows
// in the renewals, which a running call never stops making.
func (h *Handler) awaitWriterLoss(ctx context.Context, c storedCall) error {
	const missedRenewals = 3
	return h.leases.AwaitEnd(ctx, c.lease, h.storeHold, func(lastBeat time.Time) bool {
		stale := func() bool { return lastBeat.Sub(c.Updated) > missedRenewals*h.sweeper.renewal() }
		if !stale() {
			return false
		}
		info, err := h.stat(ctx, c.Key)
		c.Updated = info.Updated
		return err == nil && !info.Sealed && stale()
	})
}

func handOver(ctx context.Context, batches chan<- []frame, frames []frame) error {
	select {
	case batches <- frames:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// followFrames hands over a stream's records in the runs that the store reads them in.
func (h *Handler) followFrames(ctx context.Context, key store.Key, from int64, epoch store.Epoch, take func([]frame) error) error {
	var frames []frame
	flush := func() error {
		run := frames
		if frames = nil; len(run) == 0 {
			return nil
		}
		return take(run)
	}
	err := h.follow(ctx, key, from, epoch, func(e store.Event) error {
		rec, err := decodeRecord(e.Data)
		if err != nil {
			return err
		}
		if frames = append(frames, frame{rec, e.Index}); e.More {
			return nil
		}
		return flush()
	})
	return errors.Join(flush(), err)
}

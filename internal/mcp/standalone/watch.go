package standalone

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

// role is what a connection does for the stream.
type role int

const (
	holding role = iota
	reading
	standingBy // to read when the present reader has gone
)

// claims returns the role's own claim in the register, and the one that it watches.
func (e *end) claims(as role, state schema.Listeners) (mine, theirs schema.Claim) {
	switch as {
	case holding:
		return state.Holder, state.Reader
	case reading:
		return state.Reader, state.Holder
	default:
		return e.me, state.Reader // it has no place to be displaced from
	}
}

// awaitAbsence returns errAbsent, and the register, once the watched claim has been
// nobody's or a dead replica's for grace. A holder outwaits any outage.
func (e *end) awaitAbsence(ctx context.Context, as role, grace time.Duration) (seen schema.Listeners, err error) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var stopWatching context.CancelFunc
	visit := func(state schema.Listeners) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		_, other := e.claims(as, seen)
		mine, theirs := e.claims(as, state)
		seen = state
		switch {
		case mine != e.me:
			return errDisplaced
		case theirs == e.me: // a rollback has undone its displacement
			return errAbsent
		case stopWatching != nil && theirs == other:
			return nil
		case stopWatching != nil:
			stopWatching()
		}
		var watching context.Context
		watching, stopWatching = context.WithCancel(ctx)
		switch {
		case !e.Claims.Mine(theirs):
			group.Go(func() {
				if e.outlasts(watching, theirs, grace) {
					cancel(errAbsent)
				}
			})
		case as == reading:
			e.relieve(watching, theirs)
		}
		return nil
	}
	for {
		err = e.listeners.Watch(ctx, visit)
		if as != holding || errors.Is(err, errDisplaced) || !journal.IsOutage(err) || ctx.Err() != nil {
			return seen, cmp.Or(context.Cause(ctx), err)
		}
		e.Report.Warn("a standalone stream's holder is waiting for the store", e.visit.ID(), err)
	}
}

// outlasts waits until a claim has been nobody's or a dead replica's for grace, or ctx ends.
func (e *end) outlasts(ctx context.Context, claim schema.Claim, grace time.Duration) bool {
	var err error
	if claim != (schema.Claim{}) {
		err = e.Claims.AwaitLoss(ctx, claim, journal.Forever, nil)
	}
	e.Report.Background(ctx, "the other end of a standalone stream is not watched", e.visit.ID(), err)
	return err == nil && retry.Sleep(ctx, grace)
}

var errPauseOver = errors.New("there is nothing more to wait for")

// pause waits for at most limit, while the register is as waits wants. It fails as soon as the reader is displaced.
func (r *reader) pause(ctx context.Context, limit time.Duration, waits func(schema.Listeners) bool) error {
	pausing, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := r.listeners.Watch(pausing, func(state schema.Listeners) error {
		switch {
		case state.Reader != r.me:
			return errDisplaced
		case !waits(state):
			return errPauseOver
		}
		return nil
	})
	if pausing.Err() != nil || errors.Is(err, errPauseOver) {
		return context.Cause(ctx)
	}
	return err
}

// relief suspends a holder's watch until a context ends.
type relief struct{ until func(context.Context) }

// watch calls quit once the holder is displaced or unread.
func (h *holder) watch(ctx context.Context, quit context.CancelCauseFunc) {
	watching, stop := context.WithCancel(ctx)
	offer := &relief{func(relieved context.Context) {
		stop()
		context.AfterFunc(relieved, func() { h.watch(ctx, quit) })
	}}
	h.reliefs.Store(h.me, offer)
	h.Life.Go(func() {
		defer h.reliefs.CompareAndDelete(h.me, offer)
		if _, err := h.awaitAbsence(watching, holding, h.Linger); watching.Err() == nil {
			h.noteEnd(ctx, "a standalone stream's holder cannot go on", err)
			quit(err)
		}
	})
}

// relieve spares a holder on this replica its watch while its reader sees both
// claims unchanged. Each follower of the store costs an idle stream about 20 KiB.
func (s *Streams) relieve(unchanged context.Context, holder schema.Claim) {
	offered, _ := s.reliefs.LoadAndDelete(holder)
	if r, ok := offered.(*relief); ok {
		r.until(unchanged)
	}
}

package standalone

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/store"
)

// end is what a reader and a holder have in common.
//
// Its claim in the register looks alive for as long as its replica does. One that
// nobody acts on would leave a client waiting in silence, so none may be left there.
type end struct {
	*Streams

	visit     *session.Visit
	me        schema.Claim
	release   func()
	key       store.Key
	listeners journal.Register[schema.Listeners]
}

func (s *Streams) newEnd(v *session.Visit) *end {
	me, release := s.Claims.Acquire()
	return &end{s, v, me, release, v.Key().Key(v.State().Standalone), s.listenersOf(v)}
}

// claim puts this end's claim in the register, and disowns it if the store gives no answer.
func (e *end) claim(ctx context.Context, change func(*schema.Listeners) bool) (_ schema.Listeners, won bool, _ error) {
	state, won, err := e.listeners.Update(ctx, change)
	if journal.IsOutage(err) {
		e.disown()
	}
	return state, won, err
}

// disown takes the claim out in the background. It writes in any case, to fence a claim that is still on its way.
func (e *end) disown() {
	e.Life.Go(func() {
		e.leave(func(state *schema.Listeners) bool {
			strike(state, e.me)
			return true
		})
	})
}

// leave makes a last change to the register, if the claim in it is still this end's.
func (e *end) leave(change func(*schema.Listeners) (mine bool)) {
	e.Store.Persist(e.visit.In.Context(), func(ctx context.Context) error {
		_, _, err := e.listeners.Update(ctx, change)
		if err == nil {
			e.strikeLater(e.listeners, e.me)
		}
		return err
	})
}

// strikeLater takes a claim out again, if a rollback of the store has put it back.
func (s *Streams) strikeLater(listeners journal.Register[schema.Listeners], claim schema.Claim) {
	again := func(ctx context.Context) error {
		_, _, err := listeners.Update(ctx, func(state *schema.Listeners) bool { return strike(state, claim) })
		return err
	}
	time.AfterFunc(journal.RollbackTime, func() { s.Life.Go(func() { s.Store.Persist(s.Life.Alive, again) }) })
}

func strike(state *schema.Listeners, claim schema.Claim) (found bool) {
	switch claim {
	case state.Holder:
		state.Holder = schema.Claim{}
	case state.Reader:
		state.Reader = schema.Claim{}
	default:
		return false
	}
	return true
}

// noteEnd logs why a part of the stream stopped, unless that is the ordinary way.
func (e *end) noteEnd(ctx context.Context, message string, err error) {
	if !errors.Is(err, errDisplaced) && !errors.Is(err, errAbsent) && !errors.Is(err, io.EOF) && !errors.Is(err, fault.ErrMethod) {
		e.Report.Background(ctx, message, e.visit.ID(), err)
	}
}

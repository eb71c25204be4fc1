package standalone

import (
	"context"
	"errors"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

const (
	// reconnectTime is how long a connection that stands by leaves the stream to a
	// client that is reconnecting. The one standing by may be that client's dead one.
	reconnectTime = 1500 * time.Millisecond

	// handoverTime is how long a displaced reader has to say how much of what it claimed was sent.
	handoverTime = 3 * time.Second
)

// standBy returns nil once this is the reader again. If a displaced connection
// were closed, two clients of one session would evict each other for ever.
func (r *reader) standBy(ctx context.Context, batches relay.Channel) error {
	if err := batches.Drain(ctx); err != nil {
		return err
	}
	if _, _, err := r.listeners.Update(ctx, r.settle); err != nil {
		return err
	}
	had := r.delivered.Swap(schema.NoIndex)
	for {
		state, err := r.reenter(ctx)
		if err != nil {
			return err
		}
		state, unsure, err := r.inherit(ctx, state)
		if err != nil {
			return err
		}
		if state.Reader != r.me {
			continue
		}
		gap, err := r.begin(ctx, max(had, state.Delivered), unsure)
		if err != nil {
			return err
		}
		return batches.Write(ctx, gap)
	}
}

// reenter makes this the reader once there is no other.
func (r *reader) reenter(ctx context.Context) (schema.Listeners, error) {
	for {
		seen, err := r.awaitAbsence(ctx, standingBy, reconnectTime)
		if !errors.Is(err, errAbsent) {
			return seen, err
		}
		admitted := true
		state, won, err := r.claim(ctx, func(state *schema.Listeners) bool {
			admitted = r.mayRead(*state)
			free := state.Reader == seen.Reader && admitted
			r.seat(state)
			return free
		})
		if !admitted {
			return state, fault.ErrGrants // its client has to ask anew
		}
		if won || err != nil {
			return state, err
		}
	}
}

// settle says how far this reader's client has got, which gives back the events that were claimed and not sent.
func (r *reader) settle(state *schema.Listeners) (changed bool) {
	delivered, before := r.delivered.Load(), state.Delivered
	// Sender alone will not do, because a rollback or a replica of the first release can erase it.
	mine := state.Sender == r.me || state.Reader == r.me && r.claimed.Load() >= before
	if delivered == schema.NoIndex || !mine && delivered < before {
		return false // it cannot speak for all that was claimed
	}
	if mine {
		state.Delivered = delivered
	}
	changed, state.Sender = state.Sender != schema.Claim{} || state.Delivered != before, schema.Claim{}
	return changed
}

// inherit waits for the last sender to settle, which a client with no cursor depends on.
// unsure says that it has not, so this reader owes its client a gap, and settles in its place.
func (r *reader) inherit(ctx context.Context, state schema.Listeners) (_ schema.Listeners, unsure bool, err error) {
	if state.Sender == (schema.Claim{}) {
		return state, false, nil
	}
	err = r.pause(ctx, handoverTime, func(state schema.Listeners) bool { return state.Sender != schema.Claim{} })
	if err != nil && !errors.Is(err, errDisplaced) {
		return state, false, err
	}
	state, _, err = r.listeners.Update(ctx, func(state *schema.Listeners) bool {
		if unsure = state.Sender != (schema.Claim{}); !unsure || state.Reader != r.me {
			return false
		}
		state.Sender = r.me
		return true
	})
	return state, unsure, err
}

// begin puts the reader after an index. If it is unsure of what comes before, it returns the notices of a gap.
func (r *reader) begin(ctx context.Context, index int64, unsure bool) ([]schema.Record, error) {
	r.claimed.Store(index)
	if unsure {
		return r.heal(ctx, []schema.Record{{Kind: schema.KindGap, Index: index, Stored: true}})
	}
	r.delivered.Store(index)
	return nil, nil
}

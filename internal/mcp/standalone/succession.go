package standalone

import (
	"context"
	"errors"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

const (
	// reconnectTime is how long a connection that stands by leaves the stream to a
	// client that is reconnecting. The one standing by may be that client's dead one.
	reconnectTime = 1500 * time.Millisecond

	// handoverTime is how long a displaced reader has to say how much of what it claimed was sent.
	handoverTime = 3 * time.Second
)

// enter makes this the reader. unread says that the stream had a holder and no reader.
func (r *reader) enter(ctx context.Context) (state schema.Listeners, unread bool, err error) {
	var admitted bool
	state, _, err = r.claim(ctx, func(state *schema.Listeners) bool {
		unread = state.Reader == schema.Claim{} && state.Holder != schema.Claim{}
		if admitted = r.mayRead(*state); admitted {
			r.seat(state)
		} else {
			// With no holder, the server judges this request's own GET.
			state.Reader, state.Wanted, state.Holder = r.me, true, schema.Claim{}
		}
		return true
	})
	if err == nil && !admitted {
		if state, err = r.startAfresh(ctx, state); err != nil {
			r.disown()
		}
	}
	return state, unread, err
}

// mayRead reports whether this request has the cookies that the stream was stored for.
func (r *reader) mayRead(state schema.Listeners) bool {
	held, _ := r.visit.Grants()
	traits := r.visit.State().Owner.Traits
	return traits == nil || !traits.Anonymous || held.Cover(state.Grants())
}

// seat makes this the reader, for whose cookies the stream is stored from now on.
func (r *reader) seat(state *schema.Listeners) {
	_, needs := r.visit.Grants()
	state.Reader, state.Wanted, state.Cookies = r.me, true, needs.Cookies
}

// startAfresh turns what was stored for a reader with other cookies into a gap.
// Refusing this one would punish a client whose cookie has only expired.
func (r *reader) startAfresh(ctx context.Context, state schema.Listeners) (_ schema.Listeners, err error) {
	for empty := false; !empty; {
		if err := r.drop(ctx, state.Trail); err != nil {
			return state, err
		}
		stored, mine := state.Stored, false
		state, mine, err = r.listeners.Update(ctx, func(state *schema.Listeners) bool {
			if state.Reader != r.me {
				return false // a later connection has come, and this one will stand by
			}
			if empty = state.Holder == (schema.Claim{}) && state.Stored == stored; empty {
				r.seat(state)
			}
			state.Holder = schema.Claim{}
			return true
		})
		if !mine {
			break
		}
	}
	return state, err
}

// drop turns all that is stored into a gap, and leaves the next holder the trail, or the server would repeat it.
func (r *reader) drop(ctx context.Context, trail schema.Trail) error {
	info, err := r.Store.Stat(ctx, r.key)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	// This fences the holder, which may not have heard yet that it is displaced.
	fence, err := r.Store.Append(ctx, store.AppendRequest{Key: r.key, Epoch: info.Epoch, Events: schema.Encode(schema.Record{Kind: schema.KindGap})})
	if err == nil {
		_, _, err = r.catchUp(ctx, &trail)
	}
	if err == nil {
		_, _, err = r.listeners.Update(ctx, func(state *schema.Listeners) bool {
			state.Trail = trail
			return true
		})
	}
	if err != nil {
		return err
	}
	return r.Store.Retry(ctx, func(ctx context.Context) error { return r.Store.Backend.Purge(ctx, r.key, fence.Index) })
}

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

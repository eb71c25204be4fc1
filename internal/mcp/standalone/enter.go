package standalone

import (
	"context"
	"strings"

	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream/sdks"
	"github.com/mcp-streamd/streamd/store"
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
func (r *reader) startAfresh(ctx context.Context, state schema.Listeners) (schema.Listeners, error) {
	for {
		fence, err := r.drop(ctx, max(state.Delivered, state.Stored))
		if err != nil {
			return state, err
		}
		var empty, mine bool
		state, mine, err = r.listeners.Update(ctx, func(state *schema.Listeners) bool {
			if state.Reader != r.me {
				return false // a later connection has come, and this one will stand by
			}
			if empty = state.Holder == (schema.Claim{}) && state.Stored == fence; empty {
				r.seat(state)
			}
			state.Holder = schema.Claim{}
			return true
		})
		if empty || !mine {
			return state, err
		}
	}
}

// drop turns all that is stored into a gap, and returns its index. last is the last index that is known to have been used.
func (r *reader) drop(ctx context.Context, last int64) (int64, error) {
	info, err := r.ensureStream(ctx, last+1)
	if err != nil {
		return 0, err
	}
	// This fences the holder, which may not have heard yet that it is displaced.
	fence, err := r.Store.Append(ctx, store.AppendRequest{
		Key: r.key, Epoch: info.Epoch, MinIndex: last + 1, Events: schema.Encode(schema.Record{Kind: schema.KindGap}),
	})
	if err == nil {
		err = r.passOver(ctx, fence.Index)
	}
	if err != nil {
		return 0, err
	}
	return fence.Index, r.Store.Retry(ctx, func(ctx context.Context) error { return r.Store.Backend.Purge(ctx, r.key, fence.Index) })
}

// passOver moves the trail past the events before a fence, or the server would send them again.
// If some have gone and left no place, no trail is better than an old one, except on a server that would then start over.
func (r *reader) passOver(ctx context.Context, fence int64) error {
	var trail schema.Trail
	if _, _, err := r.catchUp(ctx, &trail); err != nil {
		return err
	}
	_, _, err := r.listeners.Update(ctx, func(state *schema.Listeners) bool {
		behind := state.Stored < fence
		_, cursor, _ := strings.Cut(state.Upstream, " ")
		if trail.Upstream != "" || state.Stored < fence-1 && !sdks.Server(cursor, 0).Restarts {
			state.Trail = trail
		}
		state.Stored = fence
		return behind
	})
	return err
}

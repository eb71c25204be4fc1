package standalone

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/store"
)

// reconnectTime is how long a connection that stands by leaves the stream to a
// client that is reconnecting. The one standing by may be that client's dead one.
const reconnectTime = 1500 * time.Millisecond

// reader is a client's connection to the stream. A message must reach only one
// connection, so each run of events is first claimed in the store.
type reader struct {
	*end

	claimed   atomic.Int64 // the last event that it has read
	delivered atomic.Int64 // the last that a client has been sent
}

// Serve serves the stream from a cursor, or from the last event delivered if
// its index is [schema.NoIndex].
func (s *Streams) Serve(ctx context.Context, w http.ResponseWriter, v *session.Visit, at schema.Cursor) error {
	// The first GET replays nothing, and the server judges it. It may overtake
	// notifications/initialized, before which a ping kills some servers' sessions.
	untouched := s.isUntouched(ctx, v)
	if !untouched {
		if err := v.Authenticate(ctx); err != nil {
			return err
		}
	}
	r := &reader{end: s.newEnd(v)}
	defer r.release()
	state, unread, err := r.enter(ctx)
	if err != nil {
		return journal.Fault(err)
	}
	resumed := at.Index != schema.NoIndex
	r.delivered.Store(state.Delivered)
	// This takes back the claim on events that were not sent.
	defer r.leave(func(state *schema.Listeners) bool {
		mine := state.Reader == r.me
		state.Reader, state.Delivered = schema.Claim{}, r.delivered.Load()
		return mine
	})

	last := max(state.Delivered, state.Stored)
	if unread {
		last++ // if the stream is missing, nothing says how far its holder got
	}
	info, err := r.ensureStream(ctx, last)
	if err != nil {
		return journal.Fault(err)
	}
	if !resumed {
		at.Index = state.Delivered
	}
	if at.Index >= info.Next {
		at = schema.Cursor{Stream: at.Stream, Index: info.Next - 1}
	}
	if state.Holder == (schema.Claim{}) {
		// The client hears if the server offers no such stream, or not to it.
		err := r.replace(ctx, schema.Claim{})
		if untouched && err != nil && !errors.Is(err, fault.ErrMethod) {
			if err := v.Authenticate(ctx); err != nil {
				return err
			}
		}
		if isFinal(err) {
			return err
		}
	}
	if resumed {
		s.Report.Resumed(at.Index < info.First-1)
	}

	out := s.Relay.NewResumable(w, v.In, v.State().Version, at)
	out.Standalone = true
	defer out.Close()
	if out.Prime() {
		r.serve(ctx, out)
	}
	return nil
}

func (r *reader) serve(ctx context.Context, out *relay.Writer) {
	var group sync.WaitGroup
	defer group.Wait()
	serving, cancel := lifecycle.Until(ctx, r.Life.Alive)
	defer cancel(nil)
	defer r.visit.Renew(serving, func(ctx context.Context) error { return r.Store.Backend.Touch(ctx, r.visit.Key()) })()

	batches := make(relay.Channel)
	r.claimed.Store(out.At.Index)
	group.Go(func() {
		defer close(batches)
		var err error
		for err == nil {
			if err = r.lead(serving, batches); !errors.Is(err, errDisplaced) {
				break
			}
			err = r.standBy(serving)
		}
		r.noteEnd(serving, "a client's standalone stream was closed", err)
	})
	end := out.Relay(ctx, batches, nil, func(records []schema.Record) {
		if last := records[len(records)-1].Index; !out.Failed && last > r.delivered.Load() {
			r.delivered.Store(last)
		}
	})
	if end == relay.SourceEnded {
		out.SendAway()
	}
}

// lead delivers the stream for as long as this is its reader.
func (r *reader) lead(ctx context.Context, batches relay.Channel) error {
	var supervisor sync.WaitGroup
	leading, stop := context.WithCancelCause(ctx)
	supervisor.Go(func() { stop(r.supervise(leading)) })
	// Events that have been claimed are sent even if another connection takes over meanwhile.
	stop(r.read(leading, func(_ context.Context, records []schema.Record) error { return r.take(ctx, records, batches) }))
	supervisor.Wait()
	return context.Cause(leading)
}

// standBy returns nil once this is the reader again. If a displaced connection
// were closed, two clients of one session would evict each other for ever.
func (r *reader) standBy(ctx context.Context) error {
	for {
		gone, err := r.awaitAbsence(ctx, standingBy, reconnectTime)
		if !errors.Is(err, errAbsent) {
			return err
		}
		held, needs := r.visit.Grants()
		covered := true
		_, won, err := r.claim(ctx, func(state *schema.Listeners) bool {
			covered = held.Cover(schema.Grants{Cookies: state.Cookies})
			free := state.Reader == gone && covered
			state.Reader, state.Wanted, state.Cookies = r.me, true, needs.Cookies
			r.claimed.Store(state.Delivered)
			r.delivered.Store(state.Delivered)
			return free
		})
		if !covered {
			return fault.ErrGrants // its client has to ask anew
		}
		if won || err != nil {
			return err
		}
	}
}

// enter makes this the reader. unread says that the stream had a holder and no reader.
//
// What was stored for a reader with other cookies becomes a gap first. Refusing
// this one would punish a client whose cookie has only expired.
func (r *reader) enter(ctx context.Context) (state schema.Listeners, unread bool, err error) {
	held, needs := r.visit.Grants()
	traits := r.visit.State().Owner.Traits
	for dropped := false; ; dropped = true {
		var covered, won bool
		stored := state.Stored
		state, won, err = r.claim(ctx, func(state *schema.Listeners) bool {
			if dropped && state.Reader != r.me {
				return false // a later connection has come, and this one will stand by
			}
			unread = state.Reader == schema.Claim{} && state.Holder != schema.Claim{}
			empty := dropped && state.Holder == schema.Claim{} && state.Stored == stored
			covered = empty || traits == nil || !traits.Anonymous || held.Cover(schema.Grants{Cookies: state.Cookies})
			state.Reader, state.Wanted = r.me, true
			if covered {
				state.Cookies = needs.Cookies
			} else {
				state.Holder = schema.Claim{} // so that the server judges this request's own GET
			}
			return true
		})
		if won && !covered {
			err = r.drop(ctx)
		}
		if err != nil && (won || dropped) {
			r.disown()
		}
		if err != nil || !won || covered {
			return state, unread, err
		}
	}
}

// drop turns all that is stored into a gap.
func (r *reader) drop(ctx context.Context) error {
	info, err := r.Store.Stat(ctx, r.key)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	// This fences the holder, which may not have heard yet that it is displaced.
	fence, err := r.Store.Append(ctx, store.AppendRequest{Key: r.key, Epoch: info.Epoch, Events: schema.Encode(schema.Record{Kind: schema.KindGap})})
	if err != nil {
		return err
	}
	return r.Store.Retry(ctx, func(ctx context.Context) error { return r.Store.Backend.Purge(ctx, r.key, fence.Index) })
}

// ensureStream creates the stream if it is missing. One that has been
// forgotten goes on from its last known index, so that old cursors stay true.
func (r *reader) ensureStream(ctx context.Context, last int64) (store.StreamInfo, error) {
	info, err := r.Store.Stat(ctx, r.key)
	if !errors.Is(err, store.ErrNotFound) {
		return info, err
	}
	// Replicas that race to do this are the same producer, so it is done once.
	_, err = r.Store.Append(ctx, store.AppendRequest{
		Key: r.key, Events: schema.Encode(schema.Record{Kind: schema.KindGap}),
		MinIndex: last, Producer: store.Producer{ID: 1, Sequence: uint64(last) + 1},
	})
	if err != nil && !errors.Is(err, store.ErrConflict) {
		return info, err
	}
	return r.Store.Stat(ctx, r.key)
}

// take claims records for this connection, and sends them.
func (r *reader) take(ctx context.Context, records []schema.Record, batches relay.Channel) error {
	if err := r.visit.Recheck(ctx); err != nil {
		return err
	}
	last := records[len(records)-1].Index
	r.claimed.Store(last)
	_, mine, err := r.listeners.Update(ctx, func(state *schema.Listeners) bool {
		state.Delivered = max(state.Delivered, last)
		return state.Reader == r.me
	})
	if !mine {
		return cmp.Or(err, errDisplaced)
	}
	return batches.Write(ctx, r.heal(ctx, records))
}

// read follows the stream. Events that are gone are a gap, and it goes on after them.
func (r *reader) read(ctx context.Context, take relay.Sink) error {
	for {
		epoch, err := r.skipEvicted(ctx, take)
		if err == nil {
			err = r.Store.FollowRecords(ctx, r.key, r.claimed.Load(), epoch, take)
		}
		if !journal.IsEvicted(err) {
			return err
		}
	}
}

func (r *reader) skipEvicted(ctx context.Context, take relay.Sink) (store.Epoch, error) {
	info, err := r.ensureStream(ctx, r.claimed.Load())
	if err == nil && r.claimed.Load() < info.First-1 {
		err = take(ctx, []schema.Record{{Kind: schema.KindGap, Index: info.First - 1, Stored: true}})
	}
	return info.Epoch, err
}

package standalone

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/store"
)

// reader is a client's connection to the stream. A message must reach only one
// connection, so each run of events is first claimed in the store.
type reader struct {
	*end

	claimed   atomic.Int64 // the last event that it has read
	delivered atomic.Int64 // the last that its client has, or [schema.NoIndex] while that is not known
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
	r.delivered.Store(schema.NoIndex)
	defer r.leave(func(state *schema.Listeners) bool {
		settled := r.settle(state)
		return strike(state, r.me) || settled
	})
	var unsure bool
	if !resumed {
		if state, unsure, err = r.inherit(ctx, state); err != nil {
			return journal.Fault(err)
		}
		at.Index = state.Delivered
	}

	last := max(state.Delivered, state.Stored)
	if unread {
		last++ // if the stream is missing, nothing says how far its holder got
	}
	info, err := r.ensureStream(ctx, last)
	if err != nil {
		return journal.Fault(err)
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
	gap, err := r.begin(ctx, at.Index, unsure)
	if err != nil {
		return err
	}
	if resumed {
		s.Report.Resumed(at.Index < info.First-1)
	}

	out := s.Relay.NewResumable(w, v.In, v.State().Version, at)
	out.Standalone = true
	defer out.Close()
	if gap == nil {
		out.Prime()
	} else if out.Send(gap) && state.Reader == r.me { // no id comes before it, or a client could resume past it
		r.delivered.Store(at.Index)
	}
	if !out.Failed {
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
	group.Go(func() {
		defer close(batches)
		var err error
		for err == nil {
			if err = r.lead(serving, batches); !errors.Is(err, errDisplaced) {
				break
			}
			err = r.standBy(serving, batches)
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
		for _, rec := range records {
			if rec.Index > state.Stored && rec.Upstream != "" {
				state.Stored = rec.Index
				state.Reach(rec.Upstream)
			}
		}
		state.Delivered, state.Sender = max(state.Delivered, last), r.me
		return state.Reader == r.me
	})
	if !mine {
		return cmp.Or(err, errDisplaced)
	}
	if records, err = r.heal(ctx, records); err != nil {
		return err
	}
	return batches.Write(ctx, records)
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

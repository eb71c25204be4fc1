package resume

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/lease"
	"github.com/mcp-streamd/streamd/store"
)

// party is a client's connection, or the upstream one, on some replica. The
// zero value is nobody.
type party struct {
	Token string `json:"token,omitempty"`
	Lease string `json:"lease,omitempty"`
}

// listenerState says who has each end of a session's standalone stream.
type listenerState struct {
	Reader party `json:"reader,omitzero"`
	Holder party `json:"holder,omitzero"`

	// Wanted is set from a client's GET until the stream has lingered out.
	Wanted bool `json:"wanted,omitempty"`

	Delivered int64  `json:"delivered,omitempty"` // the last event handed to a client
	Stored    int64  `json:"stored,omitempty"`    // the last event of the previous holder
	Upstream  string `json:"upstream,omitempty"`  // and where it left the server's stream
}

func (s *session) listeners() register[listenerState] {
	return register[listenerState]{h: s.h, key: s.key.Key(streamListener), options: store.StreamOptions{Pinned: true}}
}

var (
	errDisplaced = errors.New("another connection has taken over")
	errVacant    = errors.New("nobody holds the server's stream")
)

// listener is a client's connection to the standalone stream. A message must
// reach only one connection, so each run of events is first claimed in the store.
type listener struct {
	s   *session
	in  *request
	me  party
	key store.Key

	claimed atomic.Int64 // the last event that it has read
}

// serveStandalone serves the standalone stream from a cursor, or from the last
// event delivered if its index is noIndex.
func (s *session) serveStandalone(ctx context.Context, w http.ResponseWriter, in *request, at cursor) error {
	h := s.h
	leaseID, release := h.leases.Hold()
	defer release()
	l := &listener{s: s, in: in, me: party{Token: newName(), Lease: leaseID}, key: s.key.Key(at.stream)}
	var unread bool
	state, _, err := s.listeners().update(ctx, func(state *listenerState) bool {
		unread = state.Reader == party{} && state.Holder != party{}
		state.Reader, state.Wanted = l.me, true
		return true
	})
	if err != nil {
		return storeFault(err)
	}
	delivered, resumed := state.Delivered, at.index != noIndex
	defer func() { l.leave(delivered) }()

	last := max(state.Delivered, state.Stored)
	if unread {
		last++ // if the stream is missing, nothing says how far its holder got
	}
	info, err := l.ensureStream(ctx, last)
	if err != nil {
		return storeFault(err)
	}
	if !resumed {
		at.index = state.Delivered
	}
	if at.index >= info.Next {
		at = cursor{stream: at.stream, index: info.Next - 1}
	}
	if state.Holder == (party{}) {
		// The client hears if the server offers no such stream, or not to it.
		if err := s.hold(ctx, in, s.state.Load().home(), &party{}); isFinal(err) {
			return err
		}
	}
	if resumed && at.index < info.First-1 {
		h.observeResume(errPurged)
	} else if resumed {
		h.observeResume(nil)
	}

	out := s.newEventWriter(w, at)
	defer out.close()
	if out.standalone = true; out.prime() {
		l.serve(ctx, out, func(frames []frame) {
			if !out.failed {
				delivered = max(delivered, frames[len(frames)-1].index)
			}
		})
	}
	return nil
}

// isFinal reports whether opening the server's stream again would be no use.
func isFinal(err error) bool {
	_, rejected := errors.AsType[*rejection](err)
	return errors.Is(err, errNoSession) || errors.Is(err, errMethod) ||
		rejected && !isSilence(err) && !rejectedWith(err, http.StatusConflict)
}

func (l *listener) serve(ctx context.Context, out *eventWriter, sent func([]frame)) {
	h := l.s.h
	var group sync.WaitGroup
	defer group.Wait()
	reading, cancel := until(ctx, h.alive)
	defer cancel(nil)
	defer h.renew(reading, func(ctx context.Context) error { return h.store.Touch(ctx, l.s.key) })()

	batches, from := make(chan []frame), out.at.index
	l.claimed.Store(from)
	group.Go(func() {
		defer close(batches)
		cancel(l.read(reading, from, batches))
	})
	group.Go(func() { cancel(l.supervise(reading)) })
	if out.relay(ctx, batches, nil, sent) == sourceEnded {
		out.sendAway()
	}
}

// leave gives up the stream, and takes back the claim on events that were not sent.
func (l *listener) leave(delivered int64) {
	l.s.h.persist(func(ctx context.Context) error {
		_, _, err := l.s.listeners().update(ctx, func(state *listenerState) bool {
			mine := state.Reader == l.me
			state.Reader, state.Delivered = party{}, delivered
			return mine
		})
		return err
	})
}

// ensureStream creates the stream if it is missing. One that has been
// forgotten goes on from its last known index, so that old cursors stay true.
func (l *listener) ensureStream(ctx context.Context, last int64) (store.StreamInfo, error) {
	info, err := l.s.h.stat(ctx, l.key)
	if !errors.Is(err, store.ErrNotFound) {
		return info, err
	}
	// Replicas that race to do this are the same producer, so it is done once.
	_, err = l.s.h.append(ctx, store.AppendRequest{
		Key: l.key, Events: [][]byte{record{kind: kindGap}.encode()},
		MinIndex: last, Producer: store.Producer{ID: 1, Sequence: uint64(last) + 1},
	})
	if err != nil && !errors.Is(err, store.ErrConflict) {
		return info, err
	}
	return l.s.h.stat(ctx, l.key)
}

// read follows the stream. There is no request to fail when events are gone,
// so the client gets an error event in their place and the stream goes on.
func (l *listener) read(ctx context.Context, from int64, batches chan<- []frame) error {
	take := func(frames []frame) error {
		for i, f := range frames {
			if f.kind == kindGap {
				l.s.h.log.fault("stream has a gap", l.in, errPurged)
				frames[i].record = record{kind: kindFault, data: errPurged.response(noRequest).Raw}
			}
		}
		from = frames[len(frames)-1].index
		l.claimed.Store(from)
		_, mine, err := l.s.listeners().update(ctx, func(state *listenerState) bool {
			state.Delivered = max(state.Delivered, from)
			return state.Reader == l.me
		})
		if !mine {
			return errors.Join(err, errDisplaced)
		}
		return handOver(ctx, batches, frames)
	}
	for {
		info, err := l.ensureStream(ctx, from)
		if err == nil && from < info.First-1 {
			err = take([]frame{{record{kind: kindGap}, info.First - 1}})
		}
		if err == nil {
			err = l.s.h.followFrames(ctx, l.key, from, info.Epoch, take)
		}
		if !errors.Is(err, store.ErrEventsPurged) || errors.Is(err, store.ErrSessionClosed) {
			return err
		}
	}
}

// supervise takes the server's stream whenever nobody holds it, until the
// client must be disconnected.
func (l *listener) supervise(ctx context.Context) error {
	const firstPause, maxPause = 100 * time.Millisecond, 10 * time.Second
	var pause time.Duration
	var tried time.Time
	for {
		holder, err := l.awaitVacancy(ctx)
		if !errors.Is(err, errVacant) {
			return err
		}
		if pause = min(max(2*pause, firstPause), maxPause); time.Since(tried) > 3*maxPause {
			pause = 0
		}
		if !lease.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
		if tried = time.Now(); l.s.h.serving.Err() != nil {
			continue // the client is about to be sent to a replica that will
		}
		if err = l.s.refresh(ctx); err == nil {
			err = l.reclaim(ctx)
		}
		if err == nil {
			err = l.s.probe(ctx, l.in)
		}
		if err == nil {
			err = l.s.hold(ctx, l.in, l.s.state.Load().home(), &holder)
		}
		if isFinal(err) {
			return fmt.Errorf("reopen the server's stream: %w", err)
		}
	}
}

// reclaim keeps the next holder from using again, after the store has rolled
// back, the indexes that this client is already past.
func (l *listener) reclaim(ctx context.Context) error {
	_, _, err := l.s.listeners().update(ctx, func(state *listenerState) bool {
		behind := state.Delivered < l.claimed.Load()
		state.Delivered = l.claimed.Load()
		return behind
	})
	return storeFault(err)
}

// awaitVacancy returns errVacant, and the holder to replace, once there is
// none or it is dead.
func (l *listener) awaitVacancy(ctx context.Context) (holder party, err error) {
	h := l.s.h
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopWatching := func() {}
	err = l.s.listeners().watch(ctx, func(state listenerState) error {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case state.Reader != l.me:
			return errDisplaced
		case state.Holder == party{}:
			holder = party{}
			return errVacant
		case state.Holder != holder:
			stopWatching()
			if holder = state.Holder; !h.leases.Mine(holder.Lease) {
				watching, stop := context.WithCancel(ctx)
				stopWatching = stop
				group.Go(func() {
					if h.leases.AwaitLoss(watching, state.Holder.Lease, forever) == nil {
						cancel(errVacant)
					}
				})
			}
		}
		return nil
	})
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return holder, err
}

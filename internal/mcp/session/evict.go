package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

const (
	// longIdle is how long a session is safe from its own caller's new ones.
	longIdle = 10 * time.Minute

	// walkSteps bounds the entries that one walk looks at.
	walkSteps = 64
)

// walk is one pass of a clock hand over the front of an index. It drops the ids
// of sessions that have ended, evicts idle ones, and sends the others to the back.
type walk struct {
	*Sessions
	clock

	index index
	want  int // sessions to be rid of; with none, the walk only tidies

	// urgent says that the room is for another caller, so any session that is not in use will do.
	urgent bool

	// owner, unless nil, is a request of the index's caller. Its credential ends sessions on their server.
	owner *inbound.Request

	// flooded reports whether many of the sessions in reach have never been used. A few are only in the middle of their handshakes.
	flooded func() bool
}

// step is what a walk does with an entry.
type step int

const (
	stop step = iota
	dropExpired
	dropClosed
	evict
	requeue
)

// repeat walks until it has freed something, or gets nowhere.
func (w walk) repeat(ctx context.Context) (freed int, err error) {
	moved := true
	for walks := 0; walks < maxWalks && moved && freed == 0 && err == nil; walks++ {
		freed, moved, err = w.run(ctx)
	}
	return freed, err
}

// run returns how many fewer sessions the index counts, and whether another walk would find other entries.
func (w walk) run(ctx context.Context) (freed int, moved bool, err error) {
	t, err := w.index.tally(ctx)
	if err != nil {
		return 0, false, err
	}
	front, err := w.front(ctx, t)
	entries := front.entries
	if isUnreadable(err) {
		w.cfg.Report.Warn("some sessions no longer count towards their caller's limit", "", err)
		freed = min(walkSteps, length(t.opened))
		return freed, true, w.index.drop(ctx, t, freed, 0)
	}
	if err != nil || len(entries) == 0 {
		return 0, err == nil && length(t.opened) > 0, err
	}
	if !w.urgent && time.Since(front.stuck) < stuckPeriod {
		return 0, false, nil
	}
	if w.clock, err = w.index.readClock(ctx); err != nil {
		return 0, false, err
	}
	w.flooded = sync.OnceValue(func() bool {
		if !front.flooded && w.hasManyUnused(ctx, entries) {
			front.flooded = true
			w.fronts.Add(w.index.id, front)
		}
		return front.flooded
	})
	var passed, closed int
	var spared []indexed
	for _, e := range entries {
		var did step
		if did, err = w.visit(ctx, t, e); err != nil || did == stop {
			break
		}
		passed++
		switch {
		case did == requeue:
			spared = append(spared, e)
		case did == dropClosed && closed < length(t.closed):
			closed++
		default:
			freed++
		}
		if w.want > 0 && freed == w.want {
			break
		}
	}
	if passed == 0 && w.want > 0 && err == nil {
		front.stuck = time.Now()
		w.fronts.Add(w.index.id, front)
	}
	// These come last, when there is the most room. On a full store the hand must move even so.
	for _, e := range spared {
		if err := w.index.requeue(ctx, e); hasNoRoom(err) {
			w.cfg.Report.Warn("a session no longer counts towards its caller's limit", e.session, err)
		} else if err != nil {
			return 0, false, err
		}
	}
	return freed, passed > 0, errors.Join(err, w.index.drop(ctx, t, passed, closed))
}

func (w walk) stat(ctx context.Context, e indexed) (store.SessionInfo, error) {
	events := w.index.store
	return journal.Retried(ctx, events, events.Backend.StatSession, schema.SessionKey(events.Tenant, e.session))
}

func isUnused(info store.SessionInfo) bool {
	return info.Streams == 1 && info.Active.Equal(info.Created)
}

func (w walk) hasManyUnused(ctx context.Context, entries []indexed) bool {
	unused := 0
	for _, e := range entries {
		info, err := w.stat(ctx, e)
		if journal.IsOutage(err) {
			return false
		}
		if err == nil && isUnused(info) {
			unused++
		}
		if unused == manySessions {
			return true
		}
	}
	return false
}

func (w walk) visit(ctx context.Context, t tally, e indexed) (step, error) {
	info, err := w.stat(ctx, e)
	switch {
	case errors.Is(err, store.ErrNotFound) && w.now.Sub(e.Time) < w.ttl:
		return dropClosed, nil // it is too young to have expired, so its tombstone was a brief one
	case errors.Is(err, store.ErrNotFound):
		return dropExpired, nil
	case err != nil:
		return stop, err
	}
	next := w.judge(t, e, info)
	if next == evict {
		err = w.evict(ctx, e.session, info)
	}
	return next, err
}

func (w walk) judge(t tally, e indexed, info store.SessionInfo) step {
	long, idle := min(longIdle, w.ttl/2), w.now.Sub(info.Active)
	switch {
	case info.Closed:
		return dropClosed
	case w.want > 0 && idle >= long, w.urgent && (idle >= w.brief() || isUnused(info) && w.flooded()):
		return evict
	case w.urgent, t.bloated(), idle < long && w.now.Sub(e.Time) >= long:
		return requeue
	default:
		return stop // it will expire before those behind it, or they have all come lately
	}
}

func (w walk) evict(ctx context.Context, id string, info store.SessionInfo) error {
	r := w.newRecord(id)
	unread := r.refresh(ctx)
	if journal.IsOutage(unread) && errors.Is(unread, fault.ErrStore) {
		return unread
	}
	if err := closeSession(ctx, w.index.store, r.key, w.briefTombstone(r.key, info.Created)); err != nil || errors.Is(unread, fault.ErrNoSession) {
		return err // another replica may have been first
	}
	r.forget()
	w.cfg.Report.Observe(report.Session, fault.Evicted, 0)
	w.cfg.Report.Log.Info("an idle session made way", report.SessionAttr(id), "for_other_callers", w.urgent)
	w.cfg.Report.Background(ctx, "a session that made way was not deleted on its server", id, unread)
	if unread == nil {
		last := farewellTo(r.state.Load())
		w.cfg.Life.Go(func() { last.send(w.cfg.Server, w.owner) })
	}
	return nil
}

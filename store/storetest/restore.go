package storetest

import (
	"fmt"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

func restoreCases() []testCase {
	return []testCase{
		{name: "RestoreKeepsEverything", run: restoreKeepsEverything},
		{name: "RestoreLeavesNoHole", run: restoreLeavesNoHole},
		{name: "RestoreSessions", run: restoreSessions},
	}
}

// exported returns events from to to-1 of a sealed stream that holds 5 to 9,
// stamped a minute apart up to 11 minutes ago.
func (f *fixture) exported(from, to int64) store.RestoreRequest {
	ago := func(minutes int64) time.Time { return f.now().Add(-time.Duration(minutes) * time.Minute) }
	req := store.RestoreRequest{
		Session: store.SessionInfo{Key: key("s").SessionKey(), Created: ago(90), Active: ago(5)},
		Stream: &store.StreamInfo{
			Key: key("s"), Epoch: 1<<64 - 3, First: 5, Next: 10, Sealed: true, Created: ago(80), Updated: ago(10),
			Options: store.StreamOptions{Attrs: map[string]string{"a": "b"}},
		},
	}
	for i := from; i < to; i++ {
		req.Events = append(req.Events, store.Event{Index: i, Time: ago(20 - i), Data: fmt.Append(nil, i)})
	}
	return req
}

func restoreKeepsEverything(f *fixture) {
	k, want := key("s"), f.exported(5, 10)
	f.ok(f.store.Restore(f.ctx, f.exported(5, 7)))
	equal(f, "sealed before its end", f.stat(k).Sealed, false)
	for _, part := range [][2]int64{{6, 10}, {5, 7}, {5, 10}, {0, 0}} {
		f.ok(f.store.Restore(f.ctx, f.exported(part[0], part[1])))
	}

	f.refuses(k, 3, store.ErrEventsPurged)
	f.replays(k, 4, numbered(5, 10)...)
	for event, err := range f.store.After(f.ctx, k, 4, store.AfterOptions{Epoch: want.Stream.Epoch}) {
		f.ok(err)
		equal(f, "event time", event.Time.UnixMilli(), want.Events[event.Index-5].Time.UnixMilli())
	}
	info, session := f.stat(k), f.statSession(k.SessionKey())
	equal(f, "sealed", info.Sealed, true)
	equal(f, "attribute", info.Options.Attrs["a"], "b")
	equal(f, "stream times", info.Created.Equal(want.Stream.Created) && info.Updated.Equal(want.Stream.Updated), true)
	equal(f, "session times", session.Created.Equal(want.Session.Created) && session.Active.Equal(want.Session.Active), true)

	want.Stream.Epoch++
	f.fails(f.store.Restore(f.ctx, want), store.ErrConflict)

	f.advance(store.DefaultEventTTL - 15*time.Minute)
	equal(f, "floor once the oldest has expired", f.stat(k).First, 6)
}

func restoreLeavesNoHole(f *fixture) {
	k := key("s")
	f.ok(f.store.Restore(f.ctx, f.exported(0, 0)))
	equal(f, "next index of an empty stream", f.stat(k).Next, 5)
	f.ok(f.store.Restore(f.ctx, f.exported(5, 6)))
	f.ok(f.store.Restore(f.ctx, f.exported(8, 9)))
	f.refuses(k, 5, store.ErrEventsPurged)
	f.replays(k, 7, "8")

	shuffled := f.exported(5, 10)
	shuffled.Events[1].Index++
	f.fails(f.store.Restore(f.ctx, shuffled), store.ErrInvalid)
	equal(f, "index of the next append", f.append(k, "9").Index, 9)
}

func restoreSessions(f *fixture) {
	req := f.exported(5, 10)
	session := store.RestoreRequest{Session: req.Session}
	f.ok(f.store.Restore(f.ctx, session))
	equal(f, "active", f.statSession(req.Session.Key).Active.Equal(req.Session.Active), true)
	f.ok(f.store.Restore(f.ctx, req))

	tombstone := session
	tombstone.Session.Closed = true
	f.ok(f.store.Restore(f.ctx, tombstone))
	f.ok(f.store.Restore(f.ctx, tombstone))
	f.fails(f.store.Restore(f.ctx, req), store.ErrSessionClosed)
	f.fails(f.store.Restore(f.ctx, session), store.ErrSessionClosed)
	f.refuses(key("s"), 4, store.ErrSessionClosed)

	f.advance(store.DefaultSessionTTL - 5*time.Minute)
	f.missingSession(req.Session.Key)
}

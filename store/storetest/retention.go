package storetest

import (
	"fmt"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

const (
	smallSession = 64 << 10
	smallPinned  = 8 << 10
)

func retentionCases() []testCase {
	small := store.Config{SessionBytes: smallSession, PinnedBytes: smallPinned}
	return []testCase{
		{name: "EventsExpireThenStreams", run: eventsExpireThenStreams},
		{name: "OwnLifetimes", run: ownLifetimes},
		{name: "IdleSessionsExpire", run: idleSessionsExpire},
		{name: "SessionCapTakesOldest", cfg: small, run: sessionCapTakesOldest},
		{name: "PinnedHasItsOwnCap", cfg: small, run: pinnedHasItsOwnCap},
		{name: "ShortStreamsPlateau", cfg: small, run: shortStreamsPlateau},
		{name: "FloodSparesQuietSession", cfg: store.Config{SessionBytes: 1 << 20, StoreBytes: 512 << 10}, run: floodSparesQuietSession},
	}
}

func eventsExpireThenStreams(f *fixture) {
	k := key("s")
	f.open(k, store.StreamOptions{Attrs: map[string]string{"request": "7"}})
	f.append(k, "0")
	f.advance(time.Minute)
	f.append(k, "1")

	f.advance(store.DefaultEventTTL - time.Minute - time.Millisecond)
	f.replays(k, -1, "0", "1")
	f.advance(time.Millisecond)
	f.refuses(k, -1, store.ErrEventsPurged)
	f.replays(k, 0, "1")

	f.advance(time.Minute + store.DefaultStreamTTL - time.Millisecond)
	f.refuses(k, 0, store.ErrEventsPurged)
	f.replays(k, 1)
	info := f.stat(k)
	equal(f, "bounds and bytes", [3]int64{info.First, info.Next, info.Bytes}, [3]int64{2, 2, 0})
	equal(f, "attribute", info.Options.Attrs["request"], "7")
	equal(f, "retention", info.Retention, store.DefaultEventTTL)

	f.advance(time.Millisecond)
	f.refuses(k, 1, store.ErrNotFound)
	equal(f, "session is closed", f.statSession(k.SessionKey()).Closed, false)
}

func ownLifetimes(f *fixture) {
	for name, opts := range map[string]store.StreamOptions{
		"short": {Lifetime: time.Second}, "long": {Lifetime: 5 * time.Hour},
		"forever": {Lifetime: store.Forever}, "pinned": {Lifetime: time.Second, Pinned: true},
	} {
		f.open(key(name), opts)
		f.append(key(name), "0")
	}
	f.advance(time.Second)
	f.refuses(key("short"), -1, store.ErrEventsPurged)
	f.advance(4 * time.Hour)
	f.replays(key("long"), -1, "0")
	f.advance(10 * time.Hour)
	for _, name := range []string{"forever", "pinned"} {
		f.replays(key(name), -1, "0")
		equal(f, "retention", f.stat(key(name)).Retention, store.Forever)
	}
}

func idleSessionsExpire(f *fixture) {
	k, almost := key("s"), store.DefaultSessionTTL-time.Millisecond
	f.open(k, store.StreamOptions{Pinned: true})
	for _, renew := range []func(){
		func() { f.append(k, "0") },
		func() { f.ok(f.store.Touch(f.ctx, k.SessionKey())) },
		func() { f.open(k, store.StreamOptions{}) },
		func() { f.ok(f.store.Seal(f.ctx, k)) },
	} {
		f.advance(almost)
		renew()
	}
	f.advance(almost)
	f.replays(k, -1, "0")
	f.advance(time.Millisecond)
	f.refuses(k, -1, store.ErrNotFound)
	f.fails(f.store.Touch(f.ctx, k.SessionKey()), store.ErrNotFound)
	f.missingSession(k.SessionKey())
}

func sessionCapTakesOldest(f *fixture) {
	old, a, b, event := key("old"), key("a"), key("b"), strings.Repeat("x", 1<<10)
	f.open(old, store.StreamOptions{Lifetime: store.Forever})
	f.append(old, event)
	for range 60 {
		f.advance(time.Millisecond)
		f.append(a, event)
		f.append(b, event)
		equal(f, "session is over its cap", f.statSession(a.SessionKey()).Bytes > smallSession, false)
	}
	f.refuses(old, -1, store.ErrEventsPurged)
	f.replays(old, 0)
	for _, k := range []store.Key{a, b} {
		if info := f.stat(k); info.First < 30 || info.First > 40 {
			f.Fatalf("stream %s holds from %d of 60, want about the newer half", k.Stream, info.First)
		}
		f.refuses(k, -1, store.ErrEventsPurged)
	}

	before := f.stat(a).First
	f.fails(f.try(store.AppendRequest{Key: a, Events: [][]byte{make([]byte, smallSession)}}), store.ErrLimit, fmt.Sprint(smallSession))
	equal(f, "floor after a refusal", f.stat(a).First, before)

	most := strings.Repeat("x", smallSession-4<<10)
	f.replays(a, f.append(a, most).Index-1, most)
}

func pinnedHasItsOwnCap(f *fixture) {
	pinned, event := key("pinned"), strings.Repeat("x", smallPinned/2)
	f.send(store.AppendRequest{Key: pinned, Events: payloads(event), Options: store.StreamOptions{Pinned: true}})
	for range 40 {
		f.append(key("flood"), event)
	}
	f.replays(pinned, -1, event)
	f.fails(f.try(store.AppendRequest{Key: pinned, Events: payloads(event)}), store.ErrLimit, "pinned")
	f.ok(f.store.Purge(f.ctx, pinned, 0))
	equal(f, "index once there is room", f.append(pinned, event).Index, 1)
}

func shortStreamsPlateau(f *fixture) {
	const streams = 600
	for i := range streams {
		f.advance(time.Millisecond)
		f.send(store.AppendRequest{Key: key(fmt.Sprint(i)), Events: payloads("", "result"), Seal: true})
	}
	info := f.statSession(key("").SessionKey())
	if info.Bytes > smallSession || info.Streams > smallSession/store.StreamOverhead {
		f.Fatalf("the session has %d bytes in %d streams", info.Bytes, info.Streams)
	}
	f.refuses(key("0"), -1, store.ErrNotFound)
	for i := streams - 50; i < streams; i++ {
		f.replays(key(fmt.Sprint(i)), -1, "", "result")
	}
}

func floodSparesQuietSession(f *fixture) {
	quiet, flood := store.Key{Session: "quiet"}, store.Key{Session: "flood"}
	f.append(quiet, "0", "1")
	event := strings.Repeat("x", 32<<10)
	for range 100 {
		f.append(flood, event)
	}
	f.replays(quiet, -1, "0", "1")
	f.refuses(flood, -1, store.ErrEventsPurged)
	f.replays(flood, 98, event)
}

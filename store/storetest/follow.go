package storetest

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

func followCases() []testCase {
	return []testCase{
		{name: "FollowUntilSealed", run: followUntilSealed},
		{name: "FollowersRaceWriter", run: followersRaceWriter},
		{name: "FollowPastTheEnd", run: followPastTheEnd},
		{name: "FollowEndsWithItsCause", run: followEndsWithItsCause},
		{name: "StalledFollowerBlocksNobody", run: stalledFollowerBlocksNobody},
		{name: "FollowerLimit", cfg: store.Config{MaxFollowers: 2}, run: followerLimit},
	}
}

// follower is a follow that the test advances an event at a time.
type follower struct {
	f    *fixture
	next func() (store.Event, error, bool)
	stop func()
}

// follow returns once it has read the stream's first event, so it is attached.
func (f *fixture) follow(ctx context.Context, k store.Key) follower {
	f.Helper()
	next, stop := iter.Pull2(f.store.After(ctx, k, -1, store.AfterOptions{Follow: true}))
	f.Cleanup(stop)
	w := follower{f, next, stop}
	w.gets("0")
	return w
}

func (w follower) gets(want string) {
	w.f.Helper()
	event, err, ok := w.next()
	w.f.ok(err)
	equal(w.f, "follow is open", ok, true)
	equal(w.f, "event", string(event.Data), want)
}

func (w follower) ends(want error) {
	w.f.Helper()
	_, err, ok := w.next()
	w.f.fails(err, want)
	equal(w.f, "follow yielded", ok, want != nil)
}

func followUntilSealed(f *fixture) {
	k := key("s")
	f.append(k, "0")
	w := f.follow(f.ctx, k)
	f.append(k, "1", "2")
	w.gets("1")
	w.gets("2")
	f.ok(f.store.Seal(f.ctx, k))
	w.ends(nil)

	got, err := f.read(k, 1, store.AfterOptions{Follow: true})
	f.ok(err)
	equal(f, "follow of a sealed stream", strings.Join(got, ","), "2")
	_, err = f.read(key("missing"), -1, store.AfterOptions{Follow: true})
	f.fails(err, store.ErrNotFound)
}

func followersRaceWriter(f *fixture) {
	k, want := key("s"), numbered(0, 200)
	f.open(k, store.StreamOptions{})
	var wg sync.WaitGroup
	defer wg.Wait()
	for i, event := range want {
		if i%25 == 0 {
			wg.Go(func() {
				if got, err := f.read(k, -1, store.AfterOptions{Follow: true}); err != nil || !slices.Equal(got, want) {
					f.Errorf("a follower got %d events and error %v", len(got), err)
				}
			})
		}
		if err := f.try(store.AppendRequest{Key: k, Events: payloads(event), Seal: i == len(want)-1}); err != nil {
			f.Error(errors.Join(err, f.store.CloseSession(f.ctx, k.SessionKey())))
			return
		}
	}
}

func followPastTheEnd(f *fixture) {
	k := key("s")
	f.append(k, "0")
	var got []string
	done := make(chan error, 1)
	go func() {
		var err error
		got, err = f.read(k, 2, store.AfterOptions{Follow: true})
		done <- err
	}()
	f.append(k, "1")
	f.send(store.AppendRequest{Key: k, Events: payloads("2", "3"), Seal: true})
	f.ok(<-done)
	equal(f, "events", strings.Join(got, ","), "3")
}

func followEndsWithItsCause(f *fixture) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	attach := func(ctx context.Context, session string) (store.Key, follower) {
		k := store.Key{Session: session}
		f.append(k, "0")
		return k, f.follow(ctx, k)
	}

	_, w := attach(ctx, "cancelled")
	cancel()
	w.ends(context.Canceled)

	k, w := attach(f.ctx, "closed")
	f.ok(f.store.CloseSession(f.ctx, k.SessionKey()))
	w.ends(store.ErrSessionClosed)

	k, w = attach(f.ctx, "lost append")
	f.send(store.AppendRequest{Key: k, Events: payloads("2"), MinIndex: 2})
	w.ends(store.ErrEventsPurged)

	_, w = attach(f.ctx, "expired")
	f.advance(store.DefaultEventTTL + store.DefaultStreamTTL + time.Second)
	w.ends(store.ErrEventsPurged)

	k, w = attach(f.ctx, "store closed")
	f.ok(f.store.Ping(f.ctx))
	f.ok(f.store.Close())
	w.ends(store.ErrUnavailable)
	f.fails(f.try(store.AppendRequest{Key: k, Events: payloads("1")}), store.ErrUnavailable)
	f.fails(f.store.Ping(f.ctx), store.ErrUnavailable)
}

func stalledFollowerBlocksNobody(f *fixture) {
	k, big := key("s"), strings.Repeat("x", 1<<20)
	f.append(k, "0")
	w := f.follow(f.ctx, k)
	for range 64 {
		f.append(k, big)
	}
	f.replays(k, 63, big)
	for range 64 {
		w.gets(big)
	}
}

func followerLimit(f *fixture) {
	k := key("s")
	f.append(k, "0")
	first := f.follow(f.ctx, k)
	f.follow(f.ctx, k)
	_, err := f.read(k, -1, store.AfterOptions{Follow: true})
	f.fails(err, store.ErrLimit, "2 followers")
	f.replays(k, -1, "0")

	// A daemon learns a moment later that a follower has left.
	first.stop()
	for errors.Is(err, store.ErrLimit) {
		for _, err = range f.store.After(f.ctx, k, -1, store.AfterOptions{Follow: true}) {
			break
		}
	}
	f.ok(err)
}

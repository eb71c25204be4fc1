package storetest

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

func appendCases() []testCase {
	return []testCase{
		{name: "OpenIsIdempotent", run: openIsIdempotent},
		{name: "ConcurrentWriters", run: concurrentWriters},
		{name: "OneClaimWins", run: oneClaimWins},
		{name: "RefusalCreatesNothing", run: refusalCreatesNothing},
		{name: "MinIndexRaisesFloor", run: minIndexRaisesFloor},
		{name: "RetryIsStoredOnce", run: retryIsStoredOnce},
		{name: "SealEndsAppends", run: sealEndsAppends},
		{name: "BatchOutcomesAreSeparate", run: batchOutcomesAreSeparate},
	}
}

func openIsIdempotent(f *fixture) {
	k, created := key("s"), f.now()
	opts := store.StreamOptions{Lifetime: time.Minute, Attrs: map[string]string{"id": `"7"`, "": "", "a\x00": "é"}}
	first := f.open(k, opts)
	f.replays(k, -1)
	f.append(k, "abc")
	f.advance(time.Second)
	again := f.open(k, store.StreamOptions{Pinned: true})

	equal(f, "epoch", again.Epoch, first.Epoch)
	equal(f, "bounds and bytes", [3]int64{again.First, again.Next, again.Bytes}, [3]int64{0, 1, 3})
	equal(f, "created", again.Created.Equal(created), true)
	equal(f, "updated", again.Updated.Equal(f.now()), true)
	equal(f, "pinned", again.Options.Pinned, false)
	equal(f, "retention", again.Retention, time.Minute)
	equal(f, "attributes kept", maps.Equal(again.Options.Attrs, opts.Attrs), true)

	f.send(store.AppendRequest{Key: key("by append"), Events: payloads("x"), Options: opts})
	equal(f, "attributes set by an append", maps.Equal(f.stat(key("by append")).Options.Attrs, opts.Attrs), true)
}

func concurrentWriters(f *fixture) {
	const writers, each = 8, 100
	k := key("s")
	want := make([]string, 2*writers*each)
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				pair := []string{fmt.Sprint(w, "/", i, "a"), fmt.Sprint(w, "/", i, "b")}
				res, err := f.store.Append(f.ctx, store.AppendRequest{Key: k, Events: payloads(pair...)})
				if err != nil {
					f.Error(err)
					return
				}
				copy(want[res.Index:], pair)
			}
		})
	}
	wg.Wait()
	f.replays(k, -1, want...)
}

func oneClaimWins(f *fixture) {
	k := key("s")
	for index := range int64(20) {
		var wins atomic.Int64
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				switch err := f.try(store.AppendRequest{Key: k, Events: payloads(fmt.Sprint(index)), ExpectedIndex: &index}); {
				case err == nil:
					wins.Add(1)
				case !errors.Is(err, store.ErrConflict):
					f.Error(err)
				}
			})
		}
		wg.Wait()
		equal(f, "winners", wins.Load(), 1)
	}
	f.replays(k, -1, numbered(0, 20)...)
}

func refusalCreatesNothing(f *fixture) {
	k := key("s")
	f.fails(f.try(store.AppendRequest{Key: k, Events: payloads("x"), ExpectedIndex: new(int64(1))}), store.ErrConflict)
	f.fails(f.try(store.AppendRequest{Key: k, Events: payloads("x"), Epoch: 7}), store.ErrEventsPurged)
	f.missingSession(k.SessionKey())

	epoch := f.append(k, "0").Epoch
	f.fails(f.try(store.AppendRequest{Key: k, Events: payloads("x"), Epoch: epoch ^ 1<<63 | 1}), store.ErrEventsPurged)
	f.send(store.AppendRequest{Key: k, Events: payloads("1"), Epoch: epoch})
	f.replays(k, -1, "0", "1")
}

func minIndexRaisesFloor(f *fixture) {
	k := key("s")
	at := func(index int64, event string) int64 {
		return f.send(store.AppendRequest{Key: k, Events: payloads(event), MinIndex: index}).Index
	}
	equal(f, "index on a lost stream", at(3, "3"), 3)
	f.refuses(k, 1, store.ErrEventsPurged)
	equal(f, "index in step", at(4, "4"), 4)
	equal(f, "index when the stream is longer", at(1, "5"), 5)
	f.replays(k, 2, "3", "4", "5")

	equal(f, "index after a lost append", at(7, "7"), 7)
	f.refuses(k, 5, store.ErrEventsPurged)
	f.replays(k, 6, "7")
	equal(f, "bytes", f.stat(k).Bytes, 1)

	equal(f, "highest stated index", at(store.MaxIndex, "a"), store.MaxIndex)
	equal(f, "the one after", f.append(k, "b").Index, store.MaxIndex+1)
	f.replays(k, store.MaxIndex-1, "a", "b")
}

func retryIsStoredOnce(f *fixture) {
	k := key("s")
	req := func(id, sequence uint64, events ...string) store.AppendRequest {
		return store.AppendRequest{Key: k, Events: payloads(events...), Producer: store.Producer{ID: id, Sequence: sequence}}
	}
	const a, b = 1<<64 - 1, 1<<64 - 2 // equal as float64

	claim := req(a, 5, "0", "1")
	claim.ExpectedIndex = new(int64(0))
	first := f.send(claim)
	equal(f, "retry", f.send(claim), first)
	equal(f, "another producer's index", f.send(req(b, 5, "2")).Index, 2)
	f.replays(k, -1, "0", "1", "2")

	f.ok(f.store.Purge(f.ctx, k, 2))
	f.advance(store.RetryWindow - time.Second)
	equal(f, "late retry, after a purge", f.send(claim), first)

	last := req(a, 9, "3")
	last.Seal = true
	equal(f, "next sequence's index", f.send(last).Index, 3)
	equal(f, "retried seal's index", f.send(last).Index, 3)
	f.fails(f.try(req(a, 8, "given up")), store.ErrConflict)
	f.replays(k, 2, "3")

	last.Key = key("other")
	equal(f, "same producer on another stream", f.send(last).Index, 0)
	f.replays(last.Key, -1, "3")
}

func sealEndsAppends(f *fixture) {
	for name, seal := range map[string]func(store.Key){
		"seal":      func(k store.Key) { f.append(k, "0"); f.ok(f.store.Seal(f.ctx, k)) },
		"with last": func(k store.Key) { f.send(store.AppendRequest{Key: k, Events: payloads("0"), Seal: true}) },
		"no events": func(k store.Key) {
			f.append(k, "0")
			f.fails(f.try(store.AppendRequest{Key: k, Seal: true, ExpectedIndex: new(int64(0))}), store.ErrConflict)
			equal(f, "index", f.send(store.AppendRequest{Key: k, Seal: true, ExpectedIndex: new(int64(1))}).Index, 1)
		},
	} {
		k := key(name)
		seal(k)
		f.ok(f.store.Seal(f.ctx, k))
		equal(f, "sealed", f.open(k, store.StreamOptions{}).Sealed, true)
		f.fails(f.try(store.AppendRequest{Key: k, Events: payloads("1")}), store.ErrSealed)
		f.replays(k, -1, "0")
		f.ok(f.store.Purge(f.ctx, k, 0))
		f.fails(f.try(store.AppendRequest{Key: k, Events: payloads("1"), MinIndex: 9}), store.ErrSealed)
	}
}

func batchOutcomesAreSeparate(f *fixture) {
	f.append(key("b"), "0")
	out := store.AppendBatch(f.ctx, f.store, []store.AppendRequest{
		{Key: key("a"), Events: payloads("0")},
		{Key: key("\xff"), Events: payloads("x")},
		{Key: key("c"), Events: payloads("x"), ExpectedIndex: new(int64(4))},
		{Key: key("b"), Events: payloads("1")},
	})
	f.ok(errors.Join(out[0].Err, out[3].Err))
	f.fails(out[1].Err, store.ErrInvalid)
	f.fails(out[2].Err, store.ErrConflict)
	equal(f, "indexes", [2]int64{out[0].Index, out[3].Index}, [2]int64{0, 1})
	f.replays(key("b"), -1, "0", "1")
}

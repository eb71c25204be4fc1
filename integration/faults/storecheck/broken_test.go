package storecheck_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/integration/faults/storecheck"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
)

type (
	appendFunc func(context.Context, store.AppendRequest) (store.AppendResult, error)
	events     = iter.Seq2[store.Event, error]
)

// run drives a wrapped memory store until done.
func run(t *testing.T, patience time.Duration, wrap func(store.EventStore) store.EventStore, done func(*ledger.Ledger) bool) *ledger.Ledger {
	t.Helper()
	s, err := memory.New(store.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = s.Close() }()
	w := storecheck.Workload{
		Seed: 1, Ledger: ledger.New(patience), Clients: []store.EventStore{wrap(s)},
		Lanes: 1, Appends: 25, Pause: time.Millisecond,
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx, ctx) })
	if !ledger.Retry(ctx, func() bool { return done(w.Ledger) }) {
		t.Errorf("gave up after:\n%s", w.Ledger)
	}
	cancel()
	running.Wait()
	return w.Ledger
}

func TestSoundStoresPass(t *testing.T) {
	t.Parallel()
	for name, wrap := range map[string]func(store.EventStore) store.EventStore{
		"plain": func(s store.EventStore) store.EventStore { return s },
		"loses requests and replies, and says so": everyFifthAppend(func(s store.EventStore) appendFunc {
			return func(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
				if len(req.Events)%2 == 0 {
					_, _ = s.Append(ctx, req)
				}
				return store.AppendResult{}, store.ErrOutcomeUnknown
			}
		}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := run(t, time.Minute, wrap, func(l *ledger.Ledger) bool { return l.Count(storecheck.Checked) >= 15 })
			for _, v := range l.Violations() {
				t.Error(v)
			}
		})
	}
}

func TestBrokenStoresAreCaught(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		promise ledger.Promise
		wrap    func(store.EventStore) store.EventStore
	}{
		// The crash comes at once: the append is acknowledged, and then is not there.
		"skips the sync": {ledger.Durable, everyFifthAppend(func(s store.EventStore) appendFunc {
			return func(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
				info, err := s.Stat(ctx, req.Key)
				return store.AppendResult{Index: info.Next, Epoch: info.Epoch}, err
			}
		})},
		"doubles a retry": {ledger.ExactlyOnce, everyFifthAppend(func(s store.EventStore) appendFunc {
			return func(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
				_, _ = s.Append(ctx, req)
				return s.Append(ctx, req)
			}
		})},
		"stores what it refuses": {ledger.ExactlyOnce, everyFifthAppend(func(s store.EventStore) appendFunc {
			return func(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
				_, _ = s.Append(ctx, req)
				return store.AppendResult{}, store.ErrUnavailable
			}
		})},
		"reverses a batch":           {ledger.Ordered, editing(func(req *store.AppendRequest) { slices.Reverse(req.Events) })},
		"flips a bit":                {ledger.Intact, editing(func(req *store.AppendRequest) { req.Events[0][0] ^= 1 })},
		"ignores the expected index": {ledger.Linearizable, editing(func(req *store.AppendRequest) { req.ExpectedIndex = nil })},
		"hides a purge":              {ledger.NoSilentGap, func(s store.EventStore) store.EventStore { return hidesPurge{s} }},
		"leaves no tombstone":        {ledger.StaysClosed, func(s store.EventStore) store.EventStore { return noTombstone{s} }},
		"drops a wake-up":            {ledger.Recovers, func(s store.EventStore) store.EventStore { return dropsWakeUp{s} }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Little patience, since followers wait in vain for what these stores lose.
			run(t, 2*time.Second, c.wrap, func(l *ledger.Ledger) bool { return l.Broke(c.promise) })
		})
	}
}

type faultyAppend struct {
	store.EventStore

	faulty appendFunc
	calls  atomic.Int64
}

func (f *faultyAppend) Append(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
	if f.calls.Add(1)%5 == 0 {
		return f.faulty(ctx, req)
	}
	return f.EventStore.Append(ctx, req)
}

func everyFifthAppend(faulty func(store.EventStore) appendFunc) func(store.EventStore) store.EventStore {
	return func(s store.EventStore) store.EventStore { return &faultyAppend{EventStore: s, faulty: faulty(s)} }
}

// editing stores something other than what it was asked to.
func editing(edit func(*store.AppendRequest)) func(store.EventStore) store.EventStore {
	return everyFifthAppend(func(s store.EventStore) appendFunc {
		return func(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
			req.Events = slices.Clone(req.Events)
			req.Events[0] = slices.Clone(req.Events[0])
			edit(&req)
			return s.Append(ctx, req)
		}
	})
}

// hidesPurge replays what it still has.
type hidesPurge struct{ store.EventStore }

func (s hidesPurge) After(ctx context.Context, key store.Key, index int64, opts store.AfterOptions) events {
	info, _ := s.Stat(ctx, key)
	return s.EventStore.After(ctx, key, max(index, info.First-1), opts)
}

// noTombstone closes a session by dropping its events.
type noTombstone struct{ store.EventStore }

func (s noTombstone) CloseSession(ctx context.Context, key store.SessionKey) (err error) {
	for info := range store.Streams(ctx, s, key) {
		err = errors.Join(err, s.Purge(ctx, info.Key, info.Next))
	}
	return err
}

// dropsWakeUp tells a follower of an event only when something else has happened since.
type dropsWakeUp struct{ store.EventStore }

func (s dropsWakeUp) After(ctx context.Context, key store.Key, index int64, opts store.AfterOptions) events {
	return func(yield func(store.Event, error) bool) {
		var held *store.Event
		for e, err := range s.EventStore.After(ctx, key, index, opts) {
			if held != nil && !yield(*held, nil) {
				return
			}
			if held = &e; err != nil {
				yield(e, err)
				return
			}
		}
		if held != nil {
			yield(*held, nil)
		}
	}
}

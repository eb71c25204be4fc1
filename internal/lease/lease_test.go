package lease_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp-streamd/streamd/internal/lease"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
)

const timeout = 10 * time.Second

type flaky struct {
	store.EventStore

	down atomic.Bool
}

func (f *flaky) Append(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
	if f.down.Load() {
		return store.AppendResult{}, store.ErrUnavailable
	}
	return f.EventStore.Append(ctx, req)
}

func (f *flaky) Stat(ctx context.Context, key store.Key) (store.StreamInfo, error) {
	if f.down.Load() {
		return store.StreamInfo{}, store.ErrUnavailable
	}
	return f.EventStore.Stat(ctx, key)
}

func pair(t *testing.T) (s *flaky, holder, watcher *lease.Keeper) {
	t.Helper()
	m, err := memory.New(store.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	s = &flaky{EventStore: m}
	return s, lease.NewKeeper(s, "", timeout), lease.NewKeeper(s, "", timeout)
}

func TestLossIsNoticedInTimeAndNoSooner(t *testing.T) {
	for offset := time.Duration(0); offset < 2*time.Second; offset += 330 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			_, holder, watcher := pair(t)
			id, release := holder.Hold()
			death := time.Now().Add(time.Minute + offset)
			time.AfterFunc(time.Until(death), release)
			err := watcher.AwaitLoss(t.Context(), id, time.Hour)
			if after := time.Since(death); err != nil || after < 0 || after > 13*time.Second {
				t.Fatalf("noticed after %v: %v", after, err)
			}
			next, release := holder.Hold()
			defer release()
			if next == id {
				t.Fatal("a lost lease was revived")
			}
		})
	}
}

func TestSharedOutageIsNoLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, holder, watcher := pair(t)
		id, release := holder.Hold()
		defer release()
		time.AfterFunc(5*time.Second, func() { s.down.Store(true) })
		time.AfterFunc(time.Minute, func() { s.down.Store(false) })
		if err := watcher.AwaitLoss(t.Context(), id, timeout); !errors.Is(err, store.ErrUnavailable) {
			t.Fatalf("an impatient watcher got %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		if err := watcher.AwaitLoss(ctx, id, time.Hour); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a patient watcher got %v", err)
		}
	})
}

func TestOldSilenceIsNoVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, watcher := pair(t)
		for range 2 {
			if lost, err := watcher.Lost(t.Context(), "unheard"); lost || err != nil {
				t.Fatalf("one look gave %v, %v", lost, err)
			}
			time.Sleep(time.Hour)
		}
	})
}

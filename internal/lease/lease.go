// Package lease tells replicas which of them are alive, through the store alone.
//
// A replica that has work in hand appends heartbeats that expire by the
// store's clock, so the replicas' own clocks need not agree. A lease proves
// nothing about the future: whoever acts on its loss must also fence the
// holder, by sealing its stream or with a conditional append.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mcp-streamd/streamd/store"
)

// Session holds the heartbeats, one stream per lease.
const Session = store.ReservedPrefix + "leases"

// Keeper holds this replica's lease and watches those of others.
type Keeper struct {
	store   store.EventStore
	session store.SessionKey
	replica string
	timeout time.Duration
	seen    *lru.Cache[string, *sighting]

	mu       sync.Mutex
	holds    int
	id       string
	tenures  int
	lastBeat time.Time
	stop     context.CancelFunc
}

// NewKeeper returns a keeper that notices a loss a little over timeout after it.
func NewKeeper(s store.EventStore, tenant string, timeout time.Duration) *Keeper {
	seen, _ := lru.New[string, *sighting](1024) // fails only for a size below 1
	return &Keeper{
		store: s, session: store.SessionKey{Tenant: tenant, Session: Session},
		replica: rand.Text(), timeout: timeout, seen: seen,
	}
}

// A heartbeat lasts three intervals. A watcher then waits two more, in which a
// holder that was cut off by the same store outage can show that it is alive.
func (k *Keeper) interval() time.Duration { return k.timeout / 5 }

// Hold keeps a lease alive until release is called, and names it. It does not
// wait for the store.
func (k *Keeper) Hold() (id string, release func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holds++; k.holds == 1 {
		wait := k.interval() - time.Since(k.lastBeat)
		if wait <= 0 {
			// A watcher may have seen the old lease lapse, so it is never revived.
			k.tenures++
			k.id = k.replica + "." + strconv.Itoa(k.tenures)
		}
		ctx, stop := context.WithCancel(context.Background())
		k.stop = stop
		go k.beat(ctx, k.session.Key(k.id), wait)
	}
	return k.id, sync.OnceFunc(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.holds--; k.holds == 0 {
			k.stop()
		}
	})
}

// Mine reports whether this keeper issued the lease.
func (k *Keeper) Mine(id string) bool { return strings.HasPrefix(id, k.replica) }

func (k *Keeper) holding(id string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.holds > 0 && k.id == id
}

func (k *Keeper) beat(ctx context.Context, key store.Key, wait time.Duration) {
	req := store.AppendRequest{Key: key, Events: [][]byte{nil}, Options: store.StreamOptions{Lifetime: 3 * k.interval()}}
	for Sleep(ctx, wait) {
		attempt, cancel := context.WithTimeout(ctx, k.timeout)
		_, err := k.store.Append(attempt, req)
		cancel()
		if wait = k.interval() / 4; err == nil {
			wait = k.interval()
			k.mu.Lock()
			k.lastBeat = time.Now()
			k.mu.Unlock()
		}
	}
}

// sighting is the latest look at a lease, shared by all who watch it.
type sighting struct {
	mu          sync.Mutex
	at          time.Time
	err         error
	beats       int64
	lastBeat    time.Time // by the store's clock
	silentSince time.Time
}

// Lost reports whether the lease has been seen to lapse for good. It takes
// calls over some time to reach that verdict.
func (k *Keeper) Lost(ctx context.Context, id string) (bool, error) {
	lost, _, err := k.check(ctx, id)
	return lost, err
}

func (k *Keeper) check(ctx context.Context, id string) (lost bool, lastBeat time.Time, err error) {
	k.seen.ContainsOrAdd(id, &sighting{})
	s, ok := k.seen.Get(id)
	if !ok {
		return false, time.Time{}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.at) >= k.interval()/4 {
		k.look(ctx, id, s)
	}
	lost = !s.silentSince.IsZero() && s.at.Sub(s.silentSince) >= 2*k.interval()
	return lost && !k.holding(id), s.lastBeat, s.err
}

func (k *Keeper) look(ctx context.Context, id string, s *sighting) {
	// Others rely on the answer, so one caller's leaving must not spoil it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), k.interval())
	defer cancel()
	info, err := k.store.Stat(ctx, k.session.Key(id))
	if errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	unwatched := time.Since(s.at) > k.timeout
	s.at, s.err = time.Now(), err
	switch {
	case err != nil || info.First < info.Next:
		s.silentSince = time.Time{}
	case s.silentSince.IsZero() || info.Next != s.beats || unwatched:
		s.silentSince = s.at
	}
	s.beats, s.lastBeat = info.Next, info.Updated
}

// Silent reports whether the lease has no live heartbeat at this instant. That
// is enough to tell an operator, but not to act on.
func Silent(ctx context.Context, s store.EventStore, tenant, id string) (bool, error) {
	info, err := s.Stat(ctx, store.Key{Tenant: tenant, Session: Session, Stream: id})
	if errors.Is(err, store.ErrNotFound) {
		return true, nil
	}
	return err == nil && info.First == info.Next, err
}

// AwaitLoss returns nil once the lease is lost. It returns an error when ctx
// ends, or when the store has failed for as long as patience.
func (k *Keeper) AwaitLoss(ctx context.Context, id string, patience time.Duration) error {
	return k.AwaitEnd(ctx, id, patience, func(time.Time) bool { return false })
}

// AwaitEnd is AwaitLoss for one of the jobs that share a lease. It also returns
// nil once dropped, given the store's time of the last heartbeat, reports true.
func (k *Keeper) AwaitEnd(ctx context.Context, id string, patience time.Duration, dropped func(lastBeat time.Time) bool) error {
	for heard := time.Now(); ; {
		lost, lastBeat, err := k.check(ctx, id)
		switch {
		case lost || dropped(lastBeat):
			return nil
		case err == nil:
			heard = time.Now()
		case time.Since(heard) >= patience:
			return fmt.Errorf("read heartbeats: %w", err)
		}
		if !Sleep(ctx, k.interval()/2) {
			return context.Cause(ctx)
		}
	}
}

// Sleep waits for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

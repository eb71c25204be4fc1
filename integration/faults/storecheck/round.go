package storecheck

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/store"
)

const (
	writers      = 4 // every other one appends conditionally
	maxFailures  = 2 // of a writer in a round; each one in doubt doubles porcupine's search
	lateFollower = 5 // pauses before the second follower starts
)

// round is the life of one session.
type round struct {
	history

	w            *Workload
	random       *rand.Rand
	began, ended time.Time

	payloads atomic.Int64

	mu      sync.Mutex
	next    int64  // one past the highest acknowledged index
	waiting string // what the round is waiting for
}

func (r *round) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.key.Session + " is still waiting for " + r.waiting
}

func (r *round) await(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = what
}

func (r *round) acknowledged() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.next
}

// run reports whether the phase got to its end.
func (r *round) run(ctx context.Context, phase func(context.Context)) (finished bool) {
	r.w.Ledger.Expect(ctx, ledger.Recovers, r, func(ctx context.Context) {
		phase(ctx)
		finished = ctx.Err() == nil
	})
	if r.ended = time.Now(); !finished && ctx.Err() == nil {
		r.w.check(r)
		_ = r.w.save(&r.history) // the violation stands without it
	}
	return finished
}

func (r *round) actor() actor {
	return actor{round: r, random: fork(r.random), client: r.w.Clients[r.random.IntN(len(r.w.Clients))]}
}

// race has everyone use the stream at once, and leaves it sealed or closed.
func (r *round) race(ctx context.Context) {
	owner := r.actor()
	r.await("open")
	ledger.Retry(ctx, func() bool {
		info, err := owner.client.Open(ctx, r.key, store.StreamOptions{})
		r.epoch = info.Epoch
		return err == nil
	})

	var writing, watching sync.WaitGroup
	defer watching.Wait()
	var positions [2]atomic.Int64
	for i := range positions {
		a := r.actor()
		watching.Go(func() { a.follow(ctx, i*lateFollower, &positions[i]) })
	}
	for i := range writers {
		a := r.actor()
		writing.Go(func() { a.write(ctx, i%2 == 1) })
	}
	reader, purger := r.actor(), r.actor()
	writing.Go(func() { reader.browse(ctx) })
	writing.Go(func() { purger.curtail(ctx) })
	r.await("its writers and readers")
	writing.Wait()

	// Before the seal, whose own wake-up would cover for a lost one.
	r.await("its followers to get the last acknowledged event")
	for i := range positions {
		for positions[i].Load() < r.acknowledged() && ledger.Sleep(ctx, time.Millisecond) {
			continue
		}
	}
	r.await("the seal")
	owner.insist(ctx, func() *op { return owner.seal(ctx) })
	r.await("its followers to end")
}

// audit reads back what the race left, and makes sure that it stays ended.
func (r *round) audit(ctx context.Context) {
	r.await("its audit")
	a := r.actor()
	first := a.insist(ctx, func() *op { return a.stat(ctx) }).info.First
	a.insist(ctx, func() *op { return a.read(ctx, first-1) })
	a.append(ctx, nil)
	if r.w.Abandon && a.random.IntN(2) == 0 {
		return
	}
	a.insist(ctx, func() *op { return a.close(ctx) })
	a = r.actor()
	a.append(ctx, nil)
	a.read(ctx, first-1)
}

func (a actor) write(ctx context.Context, conditional bool) {
	for n, failures := 0, 0; n < a.w.Appends && failures < maxFailures && a.pause(ctx, 1); n++ {
		var expected *int64
		if conditional {
			expected = new(a.acknowledged())
		}
		// An impatient caller leaves an append in flight behind its next one.
		limit := time.Hour
		if a.random.IntN(40) == 0 {
			limit = time.Duration(a.random.Int64N(int64(3 * time.Millisecond)))
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		err := a.append(attempt, expected).err
		cancel()
		if errors.Is(err, store.ErrSealed) || errors.Is(err, store.ErrSessionClosed) {
			return
		} else if err != nil && !errors.Is(err, store.ErrConflict) {
			failures++
		}
	}
}

// browse reads from anywhere: below the floor and past the end too.
func (a actor) browse(ctx context.Context) {
	for n := 0; n < a.w.Appends/3 && a.pause(ctx, 3); n++ {
		a.stat(ctx)
		a.read(ctx, int64(a.random.Float64()*float64(a.acknowledged()+4))-1)
	}
}

// curtail purges, and in some rounds seals or closes under the writers' feet.
func (a actor) curtail(ctx context.Context) {
	for n := a.random.IntN(3); n > 0 && a.pause(ctx, a.w.Appends/4); n-- {
		// Only what is known to exist: a purge past the end is not idempotent.
		a.purge(ctx, int64(a.random.Float64()*float64(a.acknowledged()+1))-1)
	}
	a.pause(ctx, a.w.Appends/2)
	switch a.random.IntN(8) {
	case 0:
		a.seal(ctx)
	case 1:
		a.close(ctx)
	}
}

// follow keeps position one past what it has received, or beyond any index once it has ended.
func (a actor) follow(ctx context.Context, pauses int, position *atomic.Int64) {
	defer position.Store(math.MaxInt64)
	cursor := int64(-1)
	if pauses > 0 && a.pause(ctx, pauses) {
		cursor = a.acknowledged() - 1
	}
	position.Store(cursor + 1)
	a.insist(ctx, func() *op {
		o := a.replay(ctx, &op{kind: opFollow, cursor: cursor}, position)
		cursor = o.reached()
		return o
	})
}

// payload is unique, and now and then larger than a bbolt record.
func (a actor) payload() []byte {
	size := a.random.IntN(200)
	if a.random.IntN(500) == 0 {
		size = a.random.IntN(100 << 10)
	}
	data := fmt.Appendf(nil, "%s/%d ", a.key.Session, a.payloads.Add(1))
	for fill := a.random.Uint64(); size > 0; size-- {
		data, fill = append(data, byte(fill>>32)), fill*6364136223846793005+1
	}
	return data
}

// Package storecheck drives a store with concurrent appenders, conditional
// appenders, readers, followers and purgers, and checks what they saw.
//
// The work comes in rounds of one session each, so that a history is small
// enough for porcupine and a run of any length takes bounded memory.
package storecheck

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/store"
)

// What a workload counts in its ledger, among other things.
const (
	AckedEvents = "store: events acknowledged"
	Checked     = "store: histories checked"
	Undecided   = "store: histories that porcupine could not decide"
)

// Workload is the settings of a run.
type Workload struct {
	Seed    uint64
	Ledger  *ledger.Ledger
	Clients []store.EventStore // of one store
	Lanes   int                // rounds at a time

	// Appends is how many each of a round's writers makes.
	Appends int

	// Pause is the mean time between a writer's calls.
	Pause time.Duration

	// Period, unless zero, is the time from one of a lane's rounds to its next.
	Period time.Duration

	// Rest is how long a round's events are exposed to faults before they are audited.
	Rest time.Duration

	// Retention, unless zero, is the store's shortest lifetime. A round that a
	// slow machine has stretched beyond it is not checked.
	Retention time.Duration

	// Abandon leaves half of the sessions to expire instead of closing them.
	Abandon bool

	// Dir, unless empty, gets the histories that break a promise.
	Dir string
}

// Run starts rounds until stop ends, and returns when all are checked or ctx has ended.
func (w *Workload) Run(ctx, stop context.Context) {
	var lanes sync.WaitGroup
	for lane := range w.Lanes {
		lanes.Go(func() { w.runLane(ctx, stop, lane) })
	}
	lanes.Wait()
}

func (w *Workload) runLane(ctx, stop context.Context, lane int) {
	random := rand.New(rand.NewPCG(w.Seed, uint64(lane)))
	var resting []*round
	for n, start := 0, time.Now(); ctx.Err() == nil && (stop.Err() == nil || len(resting) > 0); {
		if len(resting) > 0 && (stop.Err() != nil || time.Since(resting[0].ended) > w.Rest) {
			if r := resting[0]; r.run(ctx, r.audit) {
				w.check(r)
			}
			resting = slices.Delete(resting, 0, 1)
			continue
		}
		r := &round{w: w, random: fork(random), began: time.Now()}
		r.key = store.Key{Session: fmt.Sprintf("round-%d-%d", lane, n), Stream: "events"}
		if r.run(ctx, r.race) {
			resting = append(resting, r)
		}
		n++
		ledger.Sleep(stop, time.Until(start.Add(time.Duration(n)*w.Period)))
	}
}

func (w *Workload) check(r *round) {
	if w.Retention != 0 && r.ended.Sub(r.began) >= w.Retention {
		w.Ledger.Add("store: histories that outlasted retention, not checked", 1)
		return
	}
	h := &r.history
	w.Ledger.Add(Checked, 1)
	for _, c := range checkers {
		if err := c.check(h); errors.Is(err, errUndecided) {
			w.Ledger.Add(Undecided, 1)
		} else if err != nil {
			w.Ledger.Violate(c.promise, "%s: %v", h.key.Session, errors.Join(err, w.save(h)))
		}
	}
}

func (w *Workload) save(h *history) error {
	if w.Dir == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(w.Dir, h.key.Session+".history"), []byte(h.String()), 0o600)
}

// fork gives a goroutine choices that do not depend on how it is scheduled.
func fork(random *rand.Rand) *rand.Rand {
	return rand.New(rand.NewPCG(random.Uint64(), random.Uint64()))
}

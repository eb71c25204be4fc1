package session

import (
	"context"
	"slices"
	"time"
)

// stuckPeriod is the Retry-After of a refusal. Asking sooner gets the same answer, without a walk.
const stuckPeriod = time.Second

// front is the first entries of an index that was walked lately. A store reads
// thousands at a time, which is too much to pay for each session that makes way.
type front struct {
	entries []indexed
	stuck   time.Time // when a walk for room stopped at the first of them
	flooded bool      // many of them, or of those that were read with them, have never been used
}

func (w walk) front(ctx context.Context, t tally) (_ front, err error) {
	known, _ := w.fronts.Get(w.index.id)
	switch i := slices.IndexFunc(known.entries, func(e indexed) bool { return e.Epoch == t.opened.Epoch && e.Index == t.opened.First }); {
	case i < 0:
		known = front{}
		known.entries, err = w.index.front(ctx, t, walkSteps)
	case i > 0:
		known = front{entries: known.entries[i:], flooded: known.flooded}
	}
	w.fronts.Add(w.index.id, known)
	return known, err
}

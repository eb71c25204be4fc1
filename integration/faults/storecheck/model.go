package storecheck

import (
	"errors"
	"fmt"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/mcp-streamd/streamd/store"
)

// stream is the sequential model. What its events hold is for the other checkers.
type stream struct {
	first, next    int64
	sealed, closed bool

	// over is set after the last call. A change in doubt that is ordered later
	// never happened.
	over bool
}

// A step changes the model, or reports that it could not have happened in that state.
type step func(*stream) bool

var model = porcupine.Model{
	Init: func() any { return stream{} },
	Step: func(state, input, _ any) (bool, any) {
		s, _ := state.(stream)
		apply, _ := input.(step)
		ok := apply(&s)
		return ok, s
	},
}

// errUndecided is not a violation: the search for an order can be exponential.
var errUndecided = errors.New("porcupine ran out of time")

func linearizable(h *history) error {
	var start, end time.Time
	for _, o := range h.ops {
		if start.IsZero() || o.call.Before(start) {
			start = o.call
		}
		if o.ret.After(end) {
			end = o.ret
		}
	}
	var steps []porcupine.Operation
	add := func(from, to time.Time, s step) {
		steps = append(steps, porcupine.Operation{Input: s, Call: int64(from.Sub(start)), Return: int64(to.Sub(start))})
	}
	over, never := end.Add(time.Second), end.Add(time.Hour)
	add(over, over, func(s *stream) bool { s.over = true; return true })

	seen := placesOf(h)
	for _, o := range h.ops {
		for _, s := range o.certainSteps() {
			add(o.call, o.ret, s)
		}
		if s := o.doubtfulStep(seen); s != nil {
			add(o.call, never, s)
		}
	}
	switch porcupine.CheckOperationsTimeout(model, steps, 20*time.Second) {
	case porcupine.Illegal:
		return fmt.Errorf("no order of its %d calls explains their results", len(h.ops))
	case porcupine.Unknown:
		return errUndecided
	default:
		return nil
	}
}

// places is where events were seen, which settles most appends in doubt.
type places struct {
	index map[string]int64
	taken map[int64]bool
}

func placesOf(h *history) places {
	p := places{map[string]int64{}, map[int64]bool{}}
	for _, s := range h.sightings() {
		p.index[string(s.payload)], p.taken[s.index] = s.index, true
	}
	return p
}

// change is what the call does if it works, or nil if it only looks.
func (o *op) change() step {
	switch o.kind {
	case opAppend:
		return func(s *stream) bool {
			ok := !s.closed && !s.sealed && (o.expected == nil || *o.expected == s.next)
			s.next += int64(len(o.payloads))
			return ok
		}
	case opPurge:
		return func(s *stream) bool { s.first = max(s.first, min(o.cursor+1, s.next)); return !s.closed }
	case opSeal:
		return func(s *stream) bool { s.sealed = true; return !s.closed }
	case opClose:
		return func(s *stream) bool { s.closed = true; return true }
	default:
		return nil
	}
}

// certainSteps happened while the call ran. A replay reads page by page, so
// its start and its end are steps of their own.
func (o *op) certainSteps() (steps []step) {
	if len(o.events) > 0 {
		steps = append(steps, func(s *stream) bool { return !s.closed && s.first <= o.cursor+1 && s.next > o.cursor+1 })
	}
	var last step
	switch {
	case errors.Is(o.err, store.ErrSessionClosed):
		last = func(s *stream) bool { return s.closed }
	case errors.Is(o.err, store.ErrEventsPurged):
		last = func(s *stream) bool { return o.replays() && s.first > o.reached()+1 }
	case errors.Is(o.err, store.ErrSealed):
		last = func(s *stream) bool { return s.sealed }
	case errors.Is(o.err, store.ErrConflict):
		last = func(s *stream) bool { return o.expected != nil && *o.expected != s.next }
	case o.err != nil:
		return steps
	case o.kind == opAppend:
		last = o.appendAt(o.stored.Index)
	case o.kind == opStat:
		last = func(s *stream) bool {
			return *s == stream{first: o.info.First, next: o.info.Next, sealed: o.info.Sealed}
		}
	case o.replays():
		last = func(s *stream) bool {
			atEnd := s.next == o.reached()+1 || len(o.events) == 0 && s.next <= o.cursor
			return !s.closed && atEnd && (s.sealed || o.kind == opRead)
		}
	default:
		last = o.change()
	}
	return append(steps, last)
}

func (o *op) appendAt(index int64) step {
	change := o.change()
	return func(s *stream) bool { return s.next == index && change(s) }
}

// doubtfulStep may happen at any time after the call began, or never.
func (o *op) doubtfulStep(seen places) step {
	change := o.change()
	if change == nil || !o.inDoubt() {
		return nil
	}
	for i, payload := range o.payloads {
		if index, ok := seen.index[string(payload)]; ok {
			return o.appendAt(index - int64(i))
		}
	}
	return func(s *stream) bool {
		// Refusing a step that changes nothing keeps the search small.
		before := *s
		return s.over || (o.kind != opAppend || !seen.taken[s.next]) && change(s) && *s != before
	}
}

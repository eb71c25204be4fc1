package storecheck

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/store"
)

// checkers each return the first way in which a history breaks their promise.
var checkers = []struct {
	promise ledger.Promise
	check   func(*history) error
}{
	{ledger.Durable, durable},
	{ledger.Ordered, ordered},
	{ledger.ExactlyOnce, exactlyOnce},
	{ledger.NoSilentGap, noSilentGap},
	{ledger.StaysClosed, staysClosed},
	{ledger.Intact, intact},
	{ledger.Linearizable, linearizable},
}

// sighting says that an acknowledgement or a replay put a payload at an index.
type sighting struct {
	index   int64
	payload []byte
	by      *op
}

func (h *history) sightings() (all []sighting) {
	for _, o := range h.ops {
		for _, e := range o.events {
			all = append(all, sighting{e.Index, e.Data, o})
		}
		for i, payload := range o.payloads {
			if o.err == nil {
				all = append(all, sighting{o.stored.Index + int64(i), payload, o})
			}
		}
	}
	return all
}

// durable: whatever starts after an acknowledgement finds its events, unless
// they were purged.
func durable(h *history) error {
	for _, o := range h.ops {
		epoch := max(o.stored.Epoch, o.info.Epoch)
		if errors.Is(o.err, store.ErrNotFound) || epoch != 0 && epoch != h.epoch {
			return fmt.Errorf("the stream was lost: %s", o)
		}
	}
	for _, ack := range h.sightings() {
		for _, o := range h.ops {
			if ack.by.kind != opAppend || !o.call.After(ack.by.ret) {
				continue
			}
			at := ack.index - o.cursor - 1
			switch {
			case o.kind == opStat && o.err == nil && o.info.Next <= ack.index,
				o.kind == opAppend && o.err == nil && o.stored.Index <= ack.index,
				o.replays() && o.err == nil && o.reached() < ack.index,
				at >= 0 && at < int64(len(o.events)) && o.events[at].Index == ack.index && !bytes.Equal(o.events[at].Data, ack.payload):
				return fmt.Errorf("event %d of %s is missing from %s", ack.index, ack.by, o)
			}
		}
	}
	return nil
}

// ordered: everyone sees the same event at an index, and sees indexes and times rise.
func ordered(h *history) error {
	first := map[int64]sighting{}
	for _, s := range h.sightings() {
		if other, ok := first[s.index]; ok && !bytes.Equal(other.payload, s.payload) {
			return fmt.Errorf("event %d is %s for %s but %s for %s", s.index, label(other.payload), other.by, label(s.payload), s.by)
		}
		first[s.index] = s
	}
	for _, o := range h.ops {
		previous := store.Event{Index: o.cursor}
		for _, e := range o.events {
			if e.Index <= previous.Index || e.Time.Before(previous.Time) {
				return fmt.Errorf("event %d came after event %d in %s", e.Index, previous.Index, o)
			}
			previous = e
		}
	}
	return nil
}

// exactlyOnce: an event has one index, and a refused one has none.
func exactlyOnce(h *history) error {
	at := map[string]sighting{}
	for _, s := range h.sightings() {
		if other, ok := at[string(s.payload)]; ok && other.index != s.index {
			return fmt.Errorf("%s is event %d for %s and event %d for %s", label(s.payload), other.index, other.by, s.index, s.by)
		}
		at[string(s.payload)] = s
	}
	for _, o := range h.ops {
		for _, payload := range o.payloads {
			if s, ok := at[string(payload)]; ok && o.err != nil && !o.inDoubt() {
				return fmt.Errorf("%s was refused, yet is event %d for %s", o, s.index, s.by)
			}
		}
	}
	return nil
}

// noSilentGap: a replay skips nothing, and a follow that ends well has had everything.
func noSilentGap(h *history) error {
	last := int64(-1)
	for _, s := range h.sightings() {
		last = max(last, s.index)
	}
	for _, o := range h.ops {
		previous := o.cursor
		for _, e := range o.events {
			if e.Index > previous+1 {
				return fmt.Errorf("event %d came after event %d in %s", e.Index, previous, o)
			}
			previous = e.Index
		}
		if o.kind == opFollow && o.err == nil && o.reached() < last {
			return fmt.Errorf("%s lacks event %d", o, last)
		}
	}
	return nil
}

// staysClosed: nothing but closing works after a close, and no append after a seal.
func staysClosed(h *history) error {
	for _, end := range h.ops {
		closed := end.kind == opClose && end.err == nil || errors.Is(end.err, store.ErrSessionClosed)
		sealed := end.kind == opSeal && end.err == nil || errors.Is(end.err, store.ErrSealed)
		for _, o := range h.ops {
			worked := o.err == nil || len(o.events) > 0 || errors.Is(o.err, store.ErrNotFound)
			if worked && o.call.After(end.ret) && (closed && o.kind != opClose || sealed && o.kind == opAppend) {
				return fmt.Errorf("%s came after %s", o, end)
			}
		}
	}
	return nil
}

// intact: every payload that is served was appended, byte for byte, and no
// fault of a process or a network passes for damage or for the caller's mistake.
func intact(h *history) error {
	written := map[string]bool{}
	for _, o := range h.ops {
		for _, payload := range o.payloads {
			written[string(payload)] = true
		}
		if o.err != nil && !slices.ContainsFunc(ordinaryErrors, func(e error) bool { return errors.Is(o.err, e) }) {
			return fmt.Errorf("no fault explains %s", o)
		}
	}
	for _, s := range h.sightings() {
		if !written[string(s.payload)] {
			return fmt.Errorf("nobody appended event %d of %s", s.index, s.by)
		}
	}
	return nil
}

var ordinaryErrors = []error{
	store.ErrEventsPurged, store.ErrNotFound, store.ErrSealed, store.ErrConflict, store.ErrFull,
	store.ErrUnavailable, store.ErrOutcomeUnknown, context.DeadlineExceeded, context.Canceled,
}

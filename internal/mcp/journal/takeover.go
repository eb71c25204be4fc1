package journal

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

// ReadCall returns a call as it is now: unless it has ended, with its checkpoint and its present writer.
func (s *Store) ReadCall(ctx context.Context, key store.Key) (schema.Call, error) {
	info, err := s.Stat(ctx, key)
	if err != nil {
		return schema.Call{}, err
	}
	call, err := schema.ParseCall(info)
	if err != nil || call.Sealed {
		return call, err
	}
	last, err := s.Latest(ctx, key)
	if err != nil {
		return call, err
	}
	return call, call.ApplyLast(last)
}

// Vigil is one reader's watch over a running call.
type Vigil struct {
	claims  *Claims
	key     store.Key
	renewal time.Duration
	reached atomic.Int64
	moved   chan struct{} // the call may have changed hands
}

// NewVigil is for a reader that has had the events through index. A running call is written to once in each renewal.
func (c *Claims) NewVigil(key store.Key, index int64, renewal time.Duration) *Vigil {
	v := &Vigil{claims: c, key: key, renewal: renewal, moved: make(chan struct{}, 1)}
	v.reached.Store(index)
	return v
}

// Saw takes note of records that the reader has had.
func (v *Vigil) Saw(records []schema.Record) {
	for _, rec := range records {
		v.reached.Store(max(v.reached.Load(), rec.Index))
		if rec.Kind == schema.KindOpen {
			lifecycle.Signal(v.moved)
		}
	}
}

// MayContinue reports whether the call can go on for this reader. One that has
// had more than the store now holds would be sent some of it again.
func (v *Vigil) MayContinue(call schema.Call) bool {
	return call.Checkpoint.Continuable() && v.reached.Load() < call.Next
}

// Keep calls vacant whenever nobody writes the call, until it has ended or is
// gone. vacant takes it over or ends it, or fails with [ErrFenced] if another was first.
func (v *Vigil) Keep(ctx context.Context, vacant func(schema.Call) error) error {
	for {
		call, err := v.awaitVacancy(ctx)
		if err == nil && !call.Sealed {
			err = vacant(call)
		}
		switch {
		case call.Sealed || IsMissing(err):
			return nil // which the reader finds out by itself
		case err != nil && !errors.Is(err, ErrFenced):
			return err
		}
	}
}

func (v *Vigil) awaitVacancy(ctx context.Context) (schema.Call, error) {
	var lost *schema.Claim
	for c := v.claims; ; {
		call, err := c.store.ReadCall(ctx, v.key)
		gone := lost != nil && *lost == call.Writer
		if err == nil && gone && !call.Sealed && call.First == call.Next {
			gone, err = v.isUnrenewed(ctx, call) // its last event, which would name a later writer, is no longer stored
		}
		if err != nil || call.Sealed || call.Checkpoint.Released || gone {
			return call, err
		}
		lost = &call.Writer
		err = c.AwaitLoss(ctx, call.Writer, c.store.Hold, func(lastBeat time.Time) bool {
			select {
			case <-v.moved:
				lost = nil
				return true
			default:
				return c.dropped(ctx, &call, v.renewal, lastBeat)
			}
		})
		if err != nil {
			return call, err
		}
	}
}

// isUnrenewed waits until the call is written to, or should have been.
func (v *Vigil) isUnrenewed(ctx context.Context, call schema.Call) (bool, error) {
	if !retry.Sleep(ctx, v.renewal+v.claims.timeout) {
		return false, context.Cause(ctx)
	}
	info, err := v.claims.store.Stat(ctx, v.key)
	return info.Updated.Equal(call.Updated), err
}

// unrenewed is a call's stream, and the last write to it.
type unrenewed struct {
	key     store.Key
	updated int64
}

// dropped reports whether a live replica is done with a call whose ending the
// store has rolled back. That shows in the renewals, which a running call never stops making.
func (c *Claims) dropped(ctx context.Context, call *schema.Call, renewal time.Duration, lastBeat time.Time) bool {
	const missedRenewals = 3
	stale := func() bool { return lastBeat.Sub(call.Updated) > missedRenewals*renewal }
	if !stale() {
		return false
	}
	info, err := c.store.Stat(ctx, call.Key)
	call.Updated = info.Updated
	if err != nil || info.Sealed || !stale() {
		return false
	}
	// The store's clock may have stepped, so the next renewal gets its time by ours.
	since, seen, _ := c.unrenewed.PeekOrAdd(unrenewed{call.Key, call.Updated.UnixNano()}, time.Now())
	return seen && time.Since(since) > 2*renewal
}

// Tenure is a replica's hold on a call that it has taken over.
type Tenure struct {
	Writer     Writer
	Checkpoint schema.Checkpoint
	Release    func()
}

// TakeOver claims a vacant call. The claim is the stream's next event, so it
// fences the writer before. The error is [ErrFenced] if anyone has written since the call was read.
func (c *Claims) TakeOver(ctx context.Context, call schema.Call) (Tenure, error) {
	t := Tenure{Checkpoint: call.Checkpoint}
	t.Checkpoint.Holder, t.Release = c.Acquire()
	t.Checkpoint.Released = false
	var err error
	if t.Writer, err = c.store.AppendAfter(ctx, call, t.Checkpoint.Marker()); err != nil {
		t.Release()
	}
	if IsOutage(err) {
		c.store.life.Go(func() { c.store.disown(ctx, call, t.Checkpoint) })
	}
	return t, err
}

// disown releases a takeover that may have been stored though nobody acts on it, and that would
// look alive for as long as this replica does. The write also fences one that is still on its way.
func (s *Store) disown(ctx context.Context, before schema.Call, taken schema.Checkpoint) {
	taken.Released = true
	s.Persist(ctx, func(ctx context.Context) error {
		for {
			now, err := s.ReadCall(ctx, before.Key)
			if err != nil || now.Sealed || now.Epoch != before.Epoch || now.Next != before.Next && now.Writer != taken.Holder {
				return err
			}
			if _, err = s.AppendAfter(ctx, now, taken.Marker()); !errors.Is(err, ErrFenced) {
				return err
			}
		}
	})
}

// AppendAfter adds to a call exactly as it was read, or else fails with [ErrFenced].
func (s *Store) AppendAfter(ctx context.Context, call schema.Call, records ...schema.Record) (Writer, error) {
	w := Writer{Store: s, Key: call.Key, Epoch: call.Epoch, Next: call.Next, Sole: true}
	_, err := w.Update(ctx, func(stale bool) ([][]byte, bool, error) {
		if stale {
			return nil, false, ErrFenced
		}
		return schema.Encode(records...), schema.Ends(records), nil
	})
	return w, err
}

// Abandon seals a call that its writer can no longer store, in the background. A stream that is sealed
// without an ending tells its readers that the rest is missing. then, unless nil, is called
// once it is sealed so; it is not if the call has been taken over or ended.
func (s *Store) Abandon(ctx context.Context, key store.Key, holder schema.Claim, then func()) {
	s.life.Go(func() {
		s.Persist(ctx, func(ctx context.Context) error {
			sealed, err := s.sealIfHeld(ctx, key, holder)
			if sealed && then != nil {
				s.life.Go(then)
			}
			return err
		})
	})
}

func (s *Store) sealIfHeld(ctx context.Context, key store.Key, holder schema.Claim) (bool, error) {
	for {
		last, err := s.Latest(ctx, key)
		if IsOutage(err) {
			return false, err
		}
		rec, _ := schema.Decode(last) // what cannot be read can still be sealed
		if checkpoint, _ := rec.Checkpoint(); rec.End != "" || last.Data != nil && checkpoint.Holder != holder {
			return false, nil
		}
		if last.Data != nil {
			_, err = s.Backend.Append(ctx, store.AppendRequest{Key: key, Seal: true, Epoch: last.Epoch, ExpectedIndex: new(last.Index + 1)})
		}
		if errors.Is(err, store.ErrConflict) {
			continue
		}
		if last.Data == nil || err != nil && !IsOutage(err) {
			err = s.Backend.Seal(ctx, key) // which a full store takes too
		}
		return err == nil, err
	}
}

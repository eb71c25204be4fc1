package standalone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

// A server may say too late for its client to be told that it offers no stream. After so many times, it is seldom asked.
const (
	maxRefusals  = 3
	refusedPause = 5 * time.Minute
)

// supervise takes the server's stream whenever nobody holds it, until the
// client must be disconnected.
func (r *reader) supervise(ctx context.Context) error {
	policy := retry.Policy{First: 100 * time.Millisecond, Max: 10 * time.Second}
	pauses := policy.Pauses()
	var tried time.Time
	for refusals, asked := 0, true; ; {
		seen, err := r.awaitAbsence(ctx, reading, 0)
		if !errors.Is(err, errAbsent) {
			return err
		}
		if seen.Wanted {
			refusals = 0
		} else if asked {
			refusals++
		}
		if time.Since(tried) > 3*policy.Max && refusals < maxRefusals {
			pauses.Reset()
		} else {
			wait := pauses.Next()
			if refusals >= maxRefusals {
				wait = refusedPause
			}
			if err := r.pause(ctx, wait, func(state schema.Listeners) bool { return state.Holder == seen.Holder }); err != nil {
				return err
			}
		}
		tried = time.Now()
		err = r.takeOver(ctx, seen.Holder)
		if asked = err == nil; isFinal(err) {
			return fmt.Errorf("reopen the server's stream: %w", err)
		} else if err != nil && ctx.Err() == nil {
			r.Report.Warn("the server's standalone stream did not open", r.visit.ID(), err)
		}
	}
}

func (r *reader) takeOver(ctx context.Context, holder schema.Claim) error {
	if r.Life.Serving.Over() {
		return nil // the client is about to be sent to a replica that will
	}
	if err := cmp.Or(r.visit.Refresh(ctx), r.visit.Recheck(ctx)); err != nil {
		return err
	}
	// After the store has rolled back, the next holder must not use again the
	// indexes that this client is already past.
	_, _, err := r.listeners.Update(ctx, func(state *schema.Listeners) bool {
		behind := state.Reader == r.me && state.Delivered < r.claimed.Load()
		state.Delivered, state.Sender = r.claimed.Load(), r.me
		return behind
	})
	if err != nil {
		return journal.Fault(err)
	}
	if err := r.visit.Probe(ctx); err != nil {
		return err
	}
	return r.replace(ctx, holder)
}

// replace makes this replica the holder in place of another. A server that
// allows one stream in a session's life gives the next only to a new session.
func (r *reader) replace(ctx context.Context, holder schema.Claim) error {
	at := r.visit.State().Home()
	err := r.newEnd(r.visit).hold(ctx, at, func(state schema.Listeners) bool { return state.Reader == r.me && state.Holder == holder })
	if errors.Is(err, fault.ErrOneListener) {
		return r.visit.Restore(ctx, at, err)
	}
	return err
}

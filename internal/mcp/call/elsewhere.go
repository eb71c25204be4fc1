package call

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// Some servers accept a POST and send its response on the standalone stream.
// The call then waits in the store, and the holder of that stream ends it there.

// isReceipt reports whether an answer only says that the request has arrived.
func isReceipt(a protocol.Answer) bool {
	messages := jsonrpc.Messages(a.Body)
	return len(messages) == 0 || a.Status == http.StatusAccepted && messages[0].Kind == 0
}

func (c *call) mayAwaitAnswer() bool {
	return (c.head.Load() != nil || protocol.NamesEventStream(c.visit.In.Header)) && !c.unstored.Load() && c.Listened(c.ctx, c.visit)
}

// awaitAnswer stores the call, and returns when it has been ended or the server has lost its session.
// An empty stream may also be a call that the server has dropped, so unless an answer is expected it waits only a while.
func (r *reader) awaitAnswer(expected bool) error {
	const doubtfulWait = 10 * time.Second
	c := r.call
	r.checkpoint.Awaiting, r.checkpoint.Server, r.exchange.Runs = true, schema.Bookmark{}, nil
	r.hand(nil, true)
	if c.unstored.Load() {
		return fault.ErrUnstored // the answer could not find its way here
	}
	wait, failure := c.Server.Idle, fault.ErrIdle
	if !expected && wait > doubtfulWait {
		wait, failure = doubtfulWait, fault.ErrBroken
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx, wait, failure)
	defer cancel()
	for range (retry.Policy{First: 250 * time.Millisecond, Max: upstream.ProbeTimeout}).Retries(ctx) {
		if err := c.Server.Ping(ctx, *c.at.Load(), c.visit.In, c.visit.State().Version); fault.IsGone(err) {
			return fmt.Errorf("%w: %s", fault.ErrBroken, err.Error())
		}
	}
	return context.Cause(ctx)
}

// findAwaiting is findStored for a call that says that it waits. Ending one
// whose own stream is open would skip what is on its way there.
func findAwaiting(ctx context.Context, cfg *Config, v *session.Visit, id jsonrpc.ID) *stored {
	c := findStored(ctx, cfg, v, id)
	if c == nil {
		return nil
	}
	// Each of a batch's responses may have come after the checkpoint.
	for e := range cfg.Store.Backend.After(ctx, c.Key, max(c.First, c.Next-int64(len(c.Requests)))-1, store.AfterOptions{Epoch: c.Epoch, StopAtLarge: true}) {
		if now := c.Call; now.ApplyLast(e) == nil && now.Checkpoint.Awaiting {
			return c
		}
	}
	return nil
}

// Answer gives a response from the standalone stream to the call that waits
// for it, and reports whether there was one within patience.
func (cs *Calls) Answer(ctx context.Context, v *session.Visit, m jsonrpc.Message, patience time.Duration) (taken bool) {
	cs.cfg.answersElsewhere.Store(true)
	// The response can overtake the receipt that makes the call's replica store it.
	c, began := findAwaiting(ctx, cs.cfg, v, m.ID), time.Now()
	for c == nil && time.Since(began) < patience && retry.Sleep(ctx, journal.Promptly.First) {
		c = findAwaiting(ctx, cs.cfg, v, m.ID)
	}
	if c == nil && patience > 0 {
		c = findStored(ctx, cs.cfg, v, m.ID) // its own stream has had time enough
	}
	if c == nil {
		return false
	}
	_, err := c.amend(ctx, func(waiting jsonrpc.Pending) []schema.Record {
		if taken = waiting.Find(m.ID) >= 0; !taken {
			return nil
		}
		pump := cs.cfg.Relay.NewPump(v.In)
		pump.Waiting = waiting
		return pump.Screen([]jsonrpc.Message{m})
	})
	cs.cfg.Report.Background(ctx, "a response on the standalone stream was not stored for its call", v.ID(), err)
	return taken && err == nil
}

// Package call runs the POSTs of a session. A call goes on whether or not its
// client stays, each message is stored before it is sent, and any replica can
// resume or cancel it.
package call

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/keyed"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/rerun"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// firstMessageWait is how long a stream that the server has opened goes
// unprimed, so that a quick call is stored whole in one write.
const firstMessageWait = 20 * time.Millisecond

// Config is what calls need.
type Config struct {
	Store  *journal.Store
	Claims *journal.Claims
	Server *upstream.Client
	Relay  *relay.Relay
	Gate   *access.Gate
	Keys   *keyed.Keys // may be nil
	Life   *lifecycle.Lifecycle
	Report *report.Reporter

	CommitAfter time.Duration // how long a call may be silent before it becomes a stream
	MaxDetached int           // for each session

	// Listened reports whether the session has a standalone stream, where some servers send their responses.
	Listened func(context.Context, *session.Visit) bool

	running          *running
	answersElsewhere *atomic.Bool // the server has sent a response on a standalone stream
}

// call is a POST with requests in it. One goroutine, a [reader], reads the server,
// and another, run, owns the call's state and its stream, which keeps events in order.
type call struct {
	*Config

	visit    *session.Visit // the POST, or the resume that has taken the call over
	requests jsonrpc.Pending
	key      store.Key
	started  time.Time
	ctx      context.Context
	stop     context.CancelCauseFunc
	feed     feed
	story    *story.Call
	room     *budget.Hold // of the POST's body, until the call has ended

	at       atomic.Pointer[schema.Home]
	head     atomic.Pointer[http.Header] // set once the response is bound to be an event stream
	unstored atomic.Bool                 // the store failed, and nothing more is stored
	cancels  chan cancelled

	// These belong to run.
	waiting jsonrpc.Pending
	outcome fault.Outcome // set when the call has ended here
	opened  bool
	fenced  bool
	pen     pen
}

// cancelled is a request to stop waiting for.
type cancelled struct {
	id     jsonrpc.ID
	stored bool // by the replica that got the cancellation
	done   chan struct{}
}

func newCall(cfg *Config, v *session.Visit, requests jsonrpc.Pending) *call {
	told := story.Of(v.In.Context())
	name, started, origin := told.Identity()
	c := &call{
		Config: cfg, visit: v, requests: requests, waiting: requests, key: v.Key().Key(name), started: started, story: told, cancels: make(chan cancelled),
		feed: feed{batches: make(relay.Channel, feedBatches), poll: make(chan struct{}, 1), gone: make(chan struct{})},
	}
	c.ctx, c.stop = context.WithCancelCause(cfg.Life.Alive.Carry(v.In.Context()))
	c.pen.writer = journal.Writer{Store: cfg.Store, Key: c.key, Sole: len(requests) == 1}
	c.pen.origin = origin
	c.at.Store(new(v.State().Home()))
	c.pen.checkpoint.Generation = c.at.Load().Generation
	c.unstored.Store(v.StoreDown)
	return c
}

// run takes the call to its end. read returns the server's answer if that is
// not a stream, and an error that matters only if a request is still waiting.
func (c *call) run(read func(*reader) (*protocol.Answer, error)) {
	due := make(chan struct{}, 1)
	r := c.newReader(time.AfterFunc(c.CommitAfter, func() {
		if c.mayCommit() {
			lifecycle.Signal(due)
		}
	}))
	defer r.commit.Stop()
	var whole *protocol.Answer
	var err error
	c.Life.Beside(func() {
		defer close(r.batches)
		whole, err = read(r)
	})
	for reading := true; reading; {
		select {
		case b, more := <-r.batches:
			if more {
				c.take(b)
			}
			reading = more
		case <-due:
			if c.outcome == "" && !c.opened {
				c.publish(nil) // gives the client a cursor though the server has sent no message
			}
		case request := <-c.cancels:
			c.cancel(request)
		}
	}
	refusal, refused := errors.AsType[*fault.Rejection](err)
	switch {
	case whole != nil && r.joins:
		c.answerJoined(*whole)
	case whole != nil:
		c.answerWhole(*whole)
	case refused && c.head.Load() != nil:
		c.receive(c.newPump().ScreenLate(refusal.Answer))
	}
	err = cmp.Or(context.Cause(c.ctx), err)
	c.finish(err)
	c.room.Release()
	c.Report.Observe(report.Call, c.outcome, time.Since(c.started))
	// Hanging up does not cancel a request in these revisions. A keyed call is not this one's to cancel.
	if whole == nil && !refused && !fault.IsGone(err) && !c.fenced && !r.joins && c.outcome != fault.HandedOver {
		c.stop(nil)
		c.cancelUpstream()
	}
}

// cancelUpstream cancels the requests that have ended with no response, once it is sure that no other replica has them.
func (c *call) cancelUpstream() {
	cancel := func() {
		for _, m := range c.waiting {
			c.Server.Cancel(*c.at.Load(), c.visit.In, c.visit.State().Version, c.serverID(m.ID))
		}
	}
	if c.pen.inDoubt && len(c.waiting) > 0 {
		c.Store.Abandon(c.ctx, c.key, c.pen.checkpoint.Holder, cancel)
	} else {
		cancel()
	}
}

// mayCommit reports whether the response may become a stream before the server's has.
func (c *call) mayCommit() bool {
	in := c.visit.In
	return c.head.Load() != nil || !in.Has(protocol.Initialize) && protocol.NamesEventStream(in.Header) && c.visit.Accepted(c.ctx)
}

func (c *call) newPump() *relay.Pump {
	pump := c.visit.NewPump(*c.at.Load())
	pump.Waiting = c.requests
	return pump
}

// take publishes what the reader has read, and stores a checkpoint that cannot wait for the next message.
func (c *call) take(b batch) {
	c.pen.checkpoint, c.pen.request = b.checkpoint, b.request
	c.receive(b.records)
	if c.outcome == "" && (c.opened || b.checkpoint.Awaiting) && b.checkpoint.Outdates(c.pen.written) {
		c.publish(nil)
	}
}

// answerWhole relays a response that is not a stream, unless the client's has
// already become one.
func (c *call) answerWhole(a protocol.Answer) {
	if c.outcome != "" || c.head.Load() != nil {
		c.receive(c.newPump().ScreenLate(a))
		return
	}
	c.outcome = fault.OK
	c.story.Answered(a.Body)
	for _, m := range jsonrpc.Messages(a.Body) {
		if asked, ok := c.waiting.Take(m.ID); ok && m.Kind == jsonrpc.Result {
			c.visit.Remember(asked)
		} else {
			c.outcome = fault.Error
		}
	}
	c.feed.setAnswer(c.Relay.ScreenAnswer(c.visit.In, a))
}

// receive publishes the pump's records. The pump knows nothing of
// cancellations, so this is where it is decided which record ends the call.
func (c *call) receive(records []schema.Record) {
	kept := records[:0]
	for _, rec := range records {
		if c.outcome != "" || len(c.waiting) == 0 {
			break
		}
		if rec.Answers != "" {
			if _, waited := c.waiting.Take(rec.Answers); !waited {
				continue
			}
			c.story.Answered(rec.Data)
		}
		if len(c.waiting) == 0 && rec.End == "" {
			rec.End = rec.Outcome
			c.stop(context.Canceled)
		}
		kept = append(kept, rec)
	}
	if len(kept) > 0 {
		c.publish(kept)
	}
}

// requestCancel makes run stop waiting for one request, and returns when it has.
func (c *call) requestCancel(id jsonrpc.ID, stored bool) {
	request := cancelled{id, stored, make(chan struct{})}
	select {
	case c.cancels <- request:
		<-request.done
	case <-c.ctx.Done():
	}
}

func (c *call) cancel(request cancelled) {
	defer close(request.done)
	asked, ok := c.waiting.Take(request.id)
	if !ok || c.outcome != "" {
		return
	}
	if at := c.at.Load(); request.stored && c.pen.generation != at.Generation || c.pen.checkpoint.Runs.Number > 1 {
		// The client's cancellation has gone to a server that a slow restore has replaced, or names an earlier run.
		c.visit.Notify(*at, upstream.Cancellation(c.serverID(asked.ID)))
	}
	if !request.stored || len(c.waiting) == 0 {
		c.publish([]schema.Record{cancelRecord(request.id, c.waiting)})
	}
	if len(c.waiting) == 0 {
		c.stop(context.Canceled)
	}
}

// serverID returns the id under which the server knows a request's present run.
func (c *call) serverID(id jsonrpc.ID) jsonrpc.ID {
	return rerun.ID(id, c.key.Stream, c.pen.checkpoint.Runs.Number)
}

// finish ends the call here: it leaves it to another replica, or gives err to each request that has no response.
func (c *call) finish(err error) {
	switch {
	case c.outcome != "":
	case errors.Is(err, errFenced):
		c.yield()
	case c.head.Load() == nil:
		c.outcome = fault.OutcomeOf(err)
		c.feed.setRefusal(err)
	case !c.handOver(err):
		c.Report.Fault("call failed", c.visit.In, err)
		c.publish(schema.FaultRecords(c.waiting, fault.Of(err)))
	}
	if c.pen.release != nil {
		c.pen.release()
	}
	c.story.End(c.outcome)
	c.feed.close(false)
}

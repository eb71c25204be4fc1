package task

import (
	"cmp"
	"context"
	"sync"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/rerun"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/schema/taskstate"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/store"
)

// reruns lets an attempt be run again: by its own replica when the server
// fails, and by another, from the store, once it is a task.
type reruns struct {
	runs *rerun.Runs // nil if there may be only one

	mu     sync.Mutex
	number int
	kept   chan struct{} // nil until it is a task, and closed once the rest is set

	stored *journal.Register[schema.TaskCall] // nil if the store did not take the call
	story  story.Task
}

func (r *reruns) prepare(ctx context.Context, cfg *Config, in *inbound.Request, before int) {
	r.runs, r.number = cfg.Relay.Reruns.Prepare(ctx, in, schema.NewName(), rerun.AskAnywhere(cfg.Server, in)), before+1
	if r.runs != nil {
		r.runs.Number = r.number
	}
}

func (t *stored) call() journal.Register[schema.TaskCall] {
	// It is written once, and must last for as long as the task goes on.
	return journal.Register[schema.TaskCall]{
		Store: t.cfg.Store, Key: t.stream.Key.SessionKey().Key(schema.StreamCall), Options: store.StreamOptions{Lifetime: store.Forever},
	}
}

// keep stores what it takes to run the attempt again for t.
func (r *reruns) keep(ctx context.Context, t *stored, in *inbound.Request) {
	if r.runs == nil {
		return
	}
	kept := make(chan struct{})
	defer close(kept)
	r.mu.Lock()
	runs := r.number
	r.kept = kept
	r.mu.Unlock()
	call, err := taskstate.Whole(r.runs.Original().Get("params").Raw, in.Header)
	if err == nil {
		r.stored, r.story = new(t.call()), t.story
		_, _, err = r.stored.Update(ctx, func(present *schema.TaskCall) bool {
			*present = schema.TaskCall{Call: call, Round: t.Round, Runs: runs}
			return true
		})
	}
	if err != nil {
		r.stored = nil
		t.warn("a task's call was not stored, so no other replica can run it again", err)
	}
}

// remain reports whether another replica could run the attempt again. It follows keep.
func (r *reruns) remain() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stored != nil && r.number < rerun.Max
}

func (r *reruns) repeated() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.number > 1
}

// count is [relay.Exchange.Begin]. It fails if another replica has run the call meanwhile.
func (r *reruns) count(ctx context.Context, _ jsonrpc.ID, _ []schema.Record) error {
	r.mu.Lock()
	r.number++
	number, kept := r.number, r.kept
	r.mu.Unlock()
	if kept == nil {
		return nil
	}
	select {
	case <-kept:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if r.stored == nil {
		return nil
	}
	err := countRun(ctx, *r.stored, number)
	if err == nil {
		r.story.Mark(schema.MarkRerun)
	}
	return err
}

func countRun(ctx context.Context, calls journal.Register[schema.TaskCall], number int) error {
	_, counted, err := calls.Update(ctx, func(present *schema.TaskCall) bool {
		present.Runs++
		return present.Runs == number
	})
	if !counted {
		return cmp.Or(journal.Fault(err), error(fault.ErrLost))
	}
	return nil
}

// fillVacancy runs the call of a task whose runner's claim is lost again, with the
// visitor's credentials, or else fails the task. Either fences that runner.
func (t *stored) fillVacancy(ctx context.Context, v visitor) error {
	cfg, lost := t.cfg, t.claim()
	next, runs, err := t.recall(ctx, v)
	if err != nil {
		return err
	}
	if next == nil {
		t.warn("task failed", fault.ErrLost)
		return t.advance(ctx, failedBy(fault.ErrLost), fault.Lost, func() bool { return t.claim() == lost })
	}
	r, err := cfg.runners.add(v.Caller, nil)
	if err != nil {
		return err
	}
	storing := cfg.Life.Storing.Carry(ctx)
	r.progress = t.Message
	err = t.advance(storing, r.working(t.Round), "", func() bool { return t.claim() == lost })
	r.task = new(*t)
	switch {
	case err != nil:
		r.disown(ctx)
	case !r.holds():
		r.release()
	case countRun(storing, t.call(), runs+1) != nil:
		defer r.release()
		r.store(storing, failedBy(fault.ErrLost), fault.Lost)
	default:
		cfg.Report.Count(report.Rerun, nil)
		t.story.Mark(schema.MarkTakenOver)
		t.story.Mark(schema.MarkRerun)
		r.start(try(cfg, next, nil, runs))
	}
	return err
}

// recall returns the task's call and how often it has been run, or nil if it may not be run again.
func (t *stored) recall(ctx context.Context, v visitor) (next *inbound.Request, runs int, err error) {
	cfg := t.cfg
	if cfg.Relay.Reruns == nil {
		return next, 0, nil
	}
	call, _, err := t.call().Get(ctx)
	if err != nil || call.Runs == 0 || call.Round != t.Round {
		return next, 0, storeFault(err)
	}
	if next, err = continuation(v.in, call.Call, nil); err != nil {
		return nil, 0, err
	}
	earlier := cfg.Relay.Reruns.Continue(next.Requests[0], "", schema.Runs{Number: call.Runs}, rerun.AskAnywhere(cfg.Server, next))
	if !earlier.Allowed(ctx) || cfg.Gate.Authorize(ctx, next) != nil {
		return nil, 0, context.Cause(ctx)
	}
	return next, call.Runs, nil
}

package task

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/schema/taskstate"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/store"
)

// history is how many events a task gathers before those that no longer count are purged.
const history = 16

// stored is a task as any replica can see it.
type stored struct {
	taskstate.State

	cfg       *Config
	id        string
	stream    store.StreamInfo
	retention time.Duration // the stream's, or the session's if that is shorter

	story story.Task
	rerun bool // its runner's call is a later run
}

func nameOf(id string) string { return strings.TrimPrefix(id, schema.TaskIDPrefix) }

func keyOf(cfg *Config, id string) store.Key { return schema.TaskKey(cfg.Store.Tenant, nameOf(id)) }

// storeFault says what a store's error means to a task's client.
func storeFault(err error) error {
	switch {
	case journal.IsMissing(err):
		return errNoTask
	case errors.Is(err, store.ErrLimit):
		return fmt.Errorf("%w: %w", errUnstored, err)
	case errors.Is(err, taskstate.ErrFormat):
		return journal.Fault(schema.ErrFormat)
	default:
		return journal.Fault(err)
	}
}

func isGone(err error) bool { return errors.Is(err, errNoTask) || errors.Is(err, errGone) }

// create stores a new task and reads it back, as tasks/get will.
func create(ctx context.Context, cfg *Config, in *inbound.Request, caller access.Caller, first taskstate.Event) (*stored, error) {
	id := schema.TaskIDPrefix + schema.NewName()
	owner := caller.Owner(id)
	about := schema.Task{
		Owner: owner, Needs: owner.State(caller.Needs(id, schema.Known{})),
		Client: new(story.ClientOf(in.Requests[0])), Label: label(ctx, cfg, caller),
	}
	_, _, about.Origin = story.Of(ctx).Identity()
	data, err := first.Encode()
	if err == nil {
		_, err = cfg.Store.Append(ctx, store.AppendRequest{
			Key: keyOf(cfg, id), Events: [][]byte{data}, Options: store.StreamOptions{Lifetime: cfg.TTL, Attrs: about.Attrs()},
		})
	}
	if err != nil {
		return nil, storeFault(err)
	}
	cfg.Stories.Task(nameOf(id), about.Origin).Created(about)
	return open(ctx, cfg, id, caller)
}

// label returns that of the caller's sessions. A task is not held up for it.
func label(ctx context.Context, cfg *Config, caller access.Caller) string {
	if caller.Anonymous {
		return schema.AnonymousIndex.Label()
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	caller.Vouched = true // as for a caller's first sessions; a label grants nothing
	index, err := cfg.Secret.CallerIndex(ctx, caller.Identity())
	cfg.Report.Background(cfg.Life.Alive, "a task is listed without its caller", "", err)
	return index.Label()
}

// errLookalike is errNoTask until the server has vouched for the caller's token.
var errLookalike = fmt.Errorf("%w", errNoTask)

// open reads a task for its owner. To anyone else it does not exist.
func open(ctx context.Context, cfg *Config, id string, caller access.Caller) (_ *stored, err error) {
	t := &stored{cfg: cfg, id: id}
	if t.stream, err = cfg.Store.Stat(ctx, keyOf(cfg, id)); err != nil {
		return nil, storeFault(err)
	}
	rule, err := schema.ParseTask(t.stream.Options.Attrs)
	if err != nil {
		return nil, storeFault(err)
	}
	t.story = cfg.Stories.Task(nameOf(id), rule.Origin)
	switch standing := caller.Standing(rule.Owner, id, schema.Known{}); {
	case standing == access.Lookalike:
		return nil, errLookalike
	case standing != access.Same || !caller.Grants(id, schema.Known{}).Cover(rule.Owner.Needs(rule.Needs)):
		t.warn("task refused to a caller", errors.New("it belongs to another caller, or was made with a scope that this one lacks"))
		return nil, errNoTask
	}
	session, err := journal.Retried(ctx, cfg.Store, cfg.Store.Backend.StatSession, t.stream.Key.SessionKey())
	if err != nil {
		return nil, storeFault(err)
	}
	t.retention = min(t.stream.Retention, session.Expires.Sub(session.Active))
	return t, t.catchUp(ctx, t.stream.First)
}

// warn logs enough of the id to find the task, and too little to use it.
func (t *stored) warn(message string, err error) {
	t.cfg.Report.Log.Warn(message, "task", schema.TaskIDPrefix+schema.Short(nameOf(t.id)), "cause", err)
}

func (t *stored) view() taskstate.View { return t.View(t.id, t.stream.Created, t.retention) }

// claim names the runner, if the task is working.
func (t *stored) claim() schema.Claim { return schema.Claim{Token: t.Run, Lease: t.Lease} }

// home is the instance that asked for input, or that has a task of its own.
func (t *stored) home() schema.Home { return schema.Home{Replica: t.Replica, Instance: t.Instance} }

// renewal is how often a task that goes on must be stated again.
func (t *stored) renewal() time.Duration { return max(t.retention/4, time.Millisecond) }

// refresh reads t again after an append to it was refused. If that fails, t stays as it was.
func (t *stored) refresh(ctx context.Context) error {
	fresh := *t
	err := fresh.catchUp(ctx, t.stream.Next)
	if err == nil && fresh.stream.Next == t.stream.Next {
		// Nothing is new, so the store has rolled back or the stream was sealed from outside.
		if fresh.stream, err = t.cfg.Store.Stat(ctx, t.stream.Key); err != nil {
			return storeFault(err)
		}
		if fresh.stream.Epoch != t.stream.Epoch || fresh.stream.Sealed && fresh.stream.Next == t.stream.Next {
			return errGone
		}
		fresh.State = taskstate.State{}
		err = fresh.catchUp(ctx, fresh.stream.First)
	}
	if err == nil {
		*t = fresh
	}
	return err
}

func (t *stored) catchUp(ctx context.Context, from int64) error {
	for {
		t.stream.Next = from
		err := t.cfg.Store.Scan(ctx, t.stream.Key, from-1, t.stream.Epoch, func(event store.Event) error {
			if e, err := taskstate.Decode(event.Data); err != nil || t.Apply(e, event.Time) != nil {
				return schema.ErrFormat
			}
			t.stream.Next = event.Index + 1
			return nil
		})
		switch {
		case err == nil && t.Kind == "":
			return errGone
		case !errors.Is(err, store.ErrEventsPurged):
			return storeFault(err)
		}
		// Older events expire while a task lives, so start again from what is left.
		now, err := t.cfg.Store.Stat(ctx, t.stream.Key)
		if err != nil {
			return storeFault(err)
		}
		if now.Epoch != t.stream.Epoch || now.First <= from {
			return errGone
		}
		t.State, from = taskstate.State{}, now.First
	}
}

// change stores the event that decide returns for the task as it is, unless
// that is nil or the task has ended. Of two replicas that race, one decides
// again, and a terminal event seals the stream.
func (t *stored) change(ctx context.Context, decide func() *taskstate.Event) (bool, error) {
	w := journal.Writer{Store: t.cfg.Store, Key: t.stream.Key, Epoch: t.stream.Epoch}
	var e *taskstate.Event
	changed, err := w.Update(ctx, func(stale bool) (_ [][]byte, _ bool, err error) {
		if stale {
			err = t.refresh(ctx)
		}
		if err != nil || t.Kind.Terminal() {
			return nil, false, err
		}
		w.Next, e = t.stream.Next, decide()
		if e == nil {
			return nil, false, nil
		}
		data, err := e.Encode()
		return [][]byte{data}, e.Kind.Terminal(), err
	})
	if !changed {
		return false, storeFault(err)
	}
	if index := t.stream.Next; e.Kind != taskstate.Answered && index-t.stream.First >= history {
		t.cfg.Store.Trim(ctx, t.stream.Key, index-1)
		t.stream.First = index
	}
	t.stream.Next = w.Next
	return true, t.Apply(*e, time.Now())
}

// advance is change for one event, which is stored as long as holds is true.
func (t *stored) advance(ctx context.Context, e taskstate.Event, outcome fault.Outcome, holds func() bool) error {
	changed, err := t.change(ctx, func() *taskstate.Event {
		if !holds() {
			return nil
		}
		return &e
	})
	if changed && e.Kind.Terminal() {
		took := time.Since(t.stream.Created)
		t.cfg.Report.Observe(report.TaskEnd, outcome, took)
		t.story.End(schema.Ending{Outcome: outcome, IsError: gjson.GetBytes(e.Result, "isError").Type == gjson.True, Micros: took.Microseconds()}, t.rerun)
	}
	return err
}

func failedBy(f *fault.Fault) taskstate.Event {
	return taskstate.Event{Kind: taskstate.Failed, Error: []byte(f.Response(fault.NoRequest).Get("error").Raw)}
}

// settle keeps a task from being reported as working when its replica has died.
// A silent claim is not yet a lost one, so this waits for the verdict: the
// first poll after a death gets it, however late that comes.
func (t *stored) settle(ctx context.Context, v visitor) (_ *stored, err error) {
	for attempt := range journal.Promptly.Attempts(ctx) {
		if attempt > 0 {
			if t, err = open(ctx, t.cfg, t.id, v.Caller); err != nil {
				return nil, err
			}
		}
		if t.Kind != taskstate.Working || t.cfg.Claims.Mine(t.claim()) {
			return t, nil
		}
		liveness, err := journal.Retried(ctx, t.cfg.Store, t.cfg.Claims.Check, t.claim())
		if err != nil || liveness == journal.Live {
			return t, journal.Fault(err)
		}
		if liveness == journal.Lost {
			if err := t.fillVacancy(ctx, v); err != nil {
				return nil, err
			}
		}
	}
	return nil, context.Cause(ctx)
}

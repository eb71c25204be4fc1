package resume

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/internal/lease"
	"github.com/mcp-streamd/streamd/internal/task"
	"github.com/mcp-streamd/streamd/store"
)

// Each task has a session to itself, so that a full store takes from the
// largest first and no task keeps another from expiring.
const (
	taskSessions = store.ReservedPrefix + "task."
	streamTask   = "task"

	// The owner is in the attributes, which outlive the events.
	attrCaller = "caller"
	attrScopes = "scopes" // one per line
)

// taskHistory is how many events a task gathers before those that no longer count are purged.
const taskHistory = 16

// storedTask is a task as any replica can see it.
type storedTask struct {
	task.State

	id        string
	stream    store.StreamInfo
	retention time.Duration // the stream's, or the session's if that is shorter
}

func (t *storedTask) view() task.View { return t.View(t.id, t.stream.Created, t.retention) }

// renewal is how often a task that goes on must be stated again.
func (t *storedTask) renewal() time.Duration { return max(t.retention/4, time.Millisecond) }

func (ts *taskHost) session(id string) store.SessionKey {
	return store.SessionKey{Tenant: ts.h.tenant, Session: taskSessions + strings.TrimPrefix(id, taskPrefix)}
}

// taskFault says what a store's error means to a task's client.
func taskFault(err error) error {
	switch {
	case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrEventsPurged):
		return errNoTask
	case errors.Is(err, store.ErrLimit):
		return fmt.Errorf("%w: %w", errTaskUnstored, err)
	case errors.Is(err, task.ErrFormat):
		return storeFault(errFormat)
	default:
		return storeFault(err)
	}
}

func isTaskGone(err error) bool { return errors.Is(err, errNoTask) || errors.Is(err, errTaskGone) }

// create stores a new task and reads it back, as tasks/get will.
func (ts *taskHost) create(ctx context.Context, caller Caller, first task.Event) (*storedTask, error) {
	id := taskPrefix + newName()
	data, err := first.Encode()
	if err != nil {
		return nil, taskFault(err)
	}
	o := ownerOf(id, caller)
	attrs := map[string]string{attrFormat: strconv.Itoa(task.Format), attrCaller: string(o.Caller)}
	if len(o.Scopes) > 0 {
		attrs[attrScopes] = strings.Join(o.Scopes, "\n")
	}
	_, err = ts.h.append(ctx, store.AppendRequest{
		Key: ts.session(id).Key(streamTask), Events: [][]byte{data}, Options: store.StreamOptions{Lifetime: ts.TTL, Attrs: attrs},
	})
	if err != nil {
		return nil, taskFault(err)
	}
	return ts.open(ctx, id, caller)
}

// open reads a task for its owner. To anyone else it does not exist.
func (ts *taskHost) open(ctx context.Context, id string, caller Caller) (*storedTask, error) {
	h, t := ts.h, &storedTask{id: id}
	var err error
	if t.stream, err = h.stat(ctx, ts.session(id).Key(streamTask)); err != nil {
		return nil, taskFault(err)
	}
	attrs := t.stream.Options.Attrs
	if attrs[attrFormat] != strconv.Itoa(task.Format) {
		return nil, storeFault(errFormat)
	}
	o := owner{Caller: digest(attrs[attrCaller])}
	if scopes, ok := attrs[attrScopes]; ok {
		o.Scopes = strings.Split(scopes, "\n")
	}
	if err := h.admit(o, id, caller); err != nil {
		ts.warn("task refused to a caller", id, err)
		return nil, errNoTask
	}
	err = h.retry(ctx, func(ctx context.Context) error {
		session, err := h.store.StatSession(ctx, ts.session(id))
		t.retention = min(t.stream.Retention, session.Expires.Sub(session.Active))
		return err
	})
	if err != nil {
		return nil, taskFault(err)
	}
	if err := ts.catchUp(ctx, t, t.stream.First); err != nil {
		return nil, err
	}
	return t, nil
}

// refresh reads t again after an append to it was refused. If that fails, t stays as it was.
func (ts *taskHost) refresh(ctx context.Context, t *storedTask) error {
	fresh := *t
	err := ts.catchUp(ctx, &fresh, t.stream.Next)
	if err == nil && fresh.stream.Next == t.stream.Next {
		// Nothing is new, so the store has rolled back or the stream was sealed from outside.
		if fresh.stream, err = ts.h.stat(ctx, t.stream.Key); err != nil {
			return taskFault(err)
		}
		if fresh.stream.Epoch != t.stream.Epoch || fresh.stream.Sealed && fresh.stream.Next == t.stream.Next {
			return errTaskGone
		}
		fresh.State = task.State{}
		err = ts.catchUp(ctx, &fresh, fresh.stream.First)
	}
	if err == nil {
		*t = fresh
	}
	return err
}

func (ts *taskHost) catchUp(ctx context.Context, t *storedTask, from int64) error {
	for {
		t.stream.Next = from
		err := ts.h.scan(ctx, t.stream.Key, from-1, t.stream.Epoch, func(stored store.Event) error {
			if e, err := task.Decode(stored.Data); err != nil || t.Apply(e, stored.Time) != nil {
				return errFormat
			}
			t.stream.Next = stored.Index + 1
			return nil
		})
		switch {
		case err == nil && t.Kind == "":
			return errTaskGone
		case !errors.Is(err, store.ErrEventsPurged):
			return taskFault(err)
		}
		// Older events expire while a task lives, so start again from what is left.
		now, err := ts.h.stat(ctx, t.stream.Key)
		if err != nil {
			return taskFault(err)
		}
		if now.Epoch != t.stream.Epoch || now.First <= from {
			return errTaskGone
		}
		t.State, from = task.State{}, now.First
	}
}

// change stores the event that decide returns for the task as it is, unless
// that is nil or the task has ended. The append is conditional, so of two
// replicas that race one decides again, and a terminal event seals the stream.
func (ts *taskHost) change(ctx context.Context, t *storedTask, decide func() *task.Event) (changed bool, err error) {
	h := ts.h
	for !t.Kind.Terminal() {
		e := decide()
		if e == nil {
			break
		}
		data, err := e.Encode()
		if err != nil {
			return false, taskFault(err)
		}
		index := t.stream.Next
		_, err = h.append(ctx, store.AppendRequest{
			Key: t.stream.Key, Epoch: t.stream.Epoch, ExpectedIndex: &index, Events: [][]byte{data}, Seal: e.Kind.Terminal(),
		})
		if errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrSealed) {
			if err := ts.refresh(ctx, t); err != nil {
				return false, err
			}
			continue
		}
		if err != nil {
			return false, taskFault(err)
		}
		if e.Kind != task.Answered && index-t.stream.First >= taskHistory {
			// If this fails, a later purge covers the same events.
			_ = h.retry(ctx, func(ctx context.Context) error { return h.store.Purge(ctx, t.stream.Key, index-1) })
			t.stream.First = index
		}
		t.stream.Next++
		return true, t.Apply(*e, time.Now())
	}
	return false, nil
}

// advance is change for one event, which is stored as long as holds is true.
func (ts *taskHost) advance(ctx context.Context, t *storedTask, e task.Event, outcome Outcome, holds func() bool) error {
	changed, err := ts.change(ctx, t, func() *task.Event {
		if !holds() {
			return nil
		}
		return &e
	})
	if changed && e.Kind.Terminal() {
		ts.h.observer(Observation{Kind: KindTaskEnd, Outcome: outcome, Duration: time.Since(t.stream.Created)})
	}
	return err
}

func failedBy(f *fault) task.Event {
	return task.Event{Kind: task.Failed, Error: []byte(f.response(noRequest).Get("error").Raw)}
}

// failLost ends a task whose replica's lease has lapsed. The seal fences that replica.
func (ts *taskHost) failLost(ctx context.Context, t *storedTask) error {
	run := t.Run
	ts.warn("task failed", t.id, errLost)
	return ts.advance(ctx, t, failedBy(errLost), OutcomeLost, func() bool { return t.Run == run })
}

// settle keeps a task from being reported as working when its replica has died.
// A silent lease is not yet a lost one, so this waits for the verdict: the
// first poll after a death gets it, however late that comes.
func (ts *taskHost) settle(ctx context.Context, t *storedTask, caller Caller) (*storedTask, error) {
	h := ts.h
	for t.Kind == task.Working && !h.leases.Mine(t.Lease) {
		var silent, lost bool
		err := h.retry(ctx, func(ctx context.Context) (err error) {
			if silent, err = lease.Silent(ctx, h.store, h.tenant, t.Lease); silent {
				lost, err = h.leases.Lost(ctx, t.Lease)
			}
			return err
		})
		switch {
		case err != nil:
			return nil, storeFault(err)
		case !silent:
			return t, nil
		case lost:
			err = ts.failLost(ctx, t)
		case !lease.Sleep(ctx, outagePause):
			err = context.Cause(ctx)
		}
		if err == nil {
			t, err = ts.open(ctx, t.id, caller)
		}
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}

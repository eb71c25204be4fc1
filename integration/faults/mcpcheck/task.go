package mcpcheck

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

const (
	working       = "working"
	inputRequired = "input_required"
	completed     = "completed"
	failed        = "failed"
	cancelled     = "cancelled"

	codeUnknownTask = -32602
)

// certainty is what a client knows of a request that changes a task.
type certainty int

const (
	unsent certainty = iota
	sent             // and so it may take effect at any time
	acknowledged
)

// task is a call that has become a task, as its client follows it.
type task struct {
	check

	id  string
	job job

	answer, cancel certainty
	status         string // as last seen
	ending         string // the first terminal state seen, with its result or error
	result         gjson.Result
}

// runTasks makes a few tasks in turn, and then looks at each again. By then
// a tool that was cancelled has returned, and a paused replica has woken.
func (a actor) runTasks(ctx, stop context.Context) {
	const batch = 4
	a.stateless, a.credential = true, "Bearer "+a.name
	var tasks []*task
	for n := 0; n < batch && stop.Err() == nil; n++ {
		c := a.child(n).newCall("1")
		c.job.Quiet, c.job.Asks = a.w.TaskTime, a.oneIn(3)
		a.w.Ledger.Expect(ctx, ledger.CallEnds, c, func(ctx context.Context) { c.await(ctx, c.request("")) })
		if t := c.task(); t != nil {
			if t.job.Asks && a.oneIn(2) {
				t.hesitate(ctx, stop)
			}
			a.w.Ledger.Expect(ctx, ledger.TaskEndsOnce, t, t.run)
			tasks = append(tasks, t)
		} else {
			c.count("tasks: calls that ended or were cut off before they became one")
		}
	}
	for _, t := range tasks {
		a.w.Ledger.Expect(ctx, ledger.Recovers, t, t.audit)
	}
}

// task returns the task that a call was answered with, if any.
func (c *call) task() *task {
	id := c.response.Get("result.taskId").Str
	if id == "" {
		return nil
	}
	return &task{check: check{actor: c.actor}, id: id, job: c.job}
}

// run follows the task to its end. It answers it if it asks, and now and then cancels it.
func (t *task) run(ctx context.Context) {
	for t.ending == "" && !t.over && t.dawdle(ctx) {
		switch {
		case t.oneIn(25) && !t.job.Keyed:
			t.cancel = max(t.cancel, t.tell(ctx, t.about("tasks/cancel", "")))
		case t.status == inputRequired && t.answer != acknowledged && t.oneIn(2):
			t.update(ctx)
		case t.status == working && t.oneIn(4):
			t.watch(ctx)
		default:
			t.poll(ctx)
		}
	}
	if t.ending != "" {
		t.count(TaskEnds + t.status)
	}
}

// hesitate only polls for a while, so that whole faults come and go while the task waits for its answer.
func (t *task) hesitate(ctx, stop context.Context) {
	for began := time.Now(); time.Since(began) < t.w.Hesitation && t.ending == "" && !t.over && t.dawdle(stop); {
		t.w.Ledger.Expect(ctx, ledger.Recovers, t, func(ctx context.Context) { t.poll(ctx) })
	}
}

func (t *task) audit(ctx context.Context) {
	ledger.Retry(ctx, func() bool { return t.over || t.poll(ctx) })
	stranger := t.client
	stranger.credential = "Bearer stranger"
	_ = stranger.exchange(ctx, &t.log, t.about("tasks/get", ""), func(e event) bool { // no answer shows nothing
		if e.Get("result").Exists() {
			t.violate(ledger.Private, "was shown to another caller")
		}
		return true
	})
}

func (t *task) about(method, params string) request {
	return t.rpc("1", method, t.id, fmt.Sprintf(`"taskId":%q%s`, t.id, params), "")
}

// tell sends a request that changes the task. It may run beside another.
func (t *task) tell(ctx context.Context, r request) certainty {
	outcome := sent
	_ = t.exchange(ctx, &t.log, r, func(e event) bool { // with no answer it stays as sent
		if e.Get("result").Exists() {
			outcome = acknowledged
		}
		return true
	})
	return outcome
}

// update sends the answer twice at once. The servers see if both continue the call.
func (t *task) update(ctx context.Context) {
	var outcomes [2]certainty
	var racing sync.WaitGroup
	for i := range outcomes {
		racing.Go(func() {
			outcomes[i] = t.tell(ctx, t.about("tasks/update", fmt.Sprintf(`,"inputResponses":{%q:{"action":"accept"}}`, question)))
		})
	}
	racing.Wait()
	t.answer = max(outcomes[0], outcomes[1])
	if t.answer == acknowledged {
		t.count(TaskAnswers)
	}
}

// poll reports whether it got the task's state.
func (t *task) poll(ctx context.Context) (answered bool) {
	_ = t.exchange(ctx, &t.log, t.about("tasks/get", ""), func(e event) bool { // the caller tries again
		answered = e.Get("result").Exists()
		switch {
		case answered:
			t.observe(e.Get("result"))
		case e.Get("error.code").Int() == codeUnknownTask || e.status < http.StatusInternalServerError && !e.streamed:
			t.violate(ledger.Durable, "is unknown, or was refused")
		}
		return true
	})
	return answered
}

// watch listens for as long as the task is working, so a change that is never notified is a hang.
func (t *task) watch(ctx context.Context) {
	listen := t.rpc("1", "subscriptions/listen", "", fmt.Sprintf(`"notifications":{"taskIds":[%q]}`, t.id), "")
	_ = t.exchange(ctx, &t.log, listen, func(e event) bool { // the caller looks again
		if e.Get("method").Str == "notifications/tasks" {
			t.count("tasks: notifications")
			t.observe(e.Get("params"))
		}
		return t.status == working && !t.over
	})
}

// observe is the checker: each state must be one that the client's requests
// and the earlier states allow, and the first terminal one is final.
func (t *task) observe(state gjson.Result) {
	status, ending := state.Get("status").Str, ""
	if status != working && status != inputRequired {
		ending = status + state.Get("result").Raw + state.Get("error").Raw
	}
	waiting := t.status == inputRequired && t.answer == unsent
	succeeded := status == completed && !state.Get("result.isError").Bool()
	switch {
	case state.Get("taskId").Str != t.id:
		t.violate(ledger.Intact, "got another task's state")
	case t.ending != "" && ending != t.ending:
		t.violate(ledger.TaskEndsOnce, "changed after it had ended")
	case ending == "" && t.cancel == acknowledged:
		t.violate(ledger.TaskEndsOnce, "goes on though it was cancelled")
	case status == cancelled && t.cancel == unsent:
		t.violate(ledger.TaskEndsOnce, "was cancelled by nobody")
	case status == failed && !state.Get("error.code").Exists():
		t.violate(ledger.TaskEndsOnce, "failed with no error")
	case waiting && status != inputRequired && status != cancelled:
		t.violate(ledger.InputKept, "did not wait for its answer")
	case status == inputRequired && t.answer == acknowledged:
		t.violate(ledger.InputKept, "asks again for an answer that it has taken")
	case succeeded && t.job.Asks && t.answer == unsent:
		t.violate(ledger.InputKept, "completed with no answer")
	case succeeded && !t.job.owns(state.Get("result")):
		t.violate(ledger.Intact, "got another call's result")
	}
	t.status, t.ending, t.result = status, ending, state.Get("result")
}

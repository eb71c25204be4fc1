package resume

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/task"
)

// serveMethod serves tasks/get, tasks/update and tasks/cancel.
func (ts *taskHost) serveMethod(ctx context.Context, w http.ResponseWriter, in *request) error {
	h, m := ts.h, in.requests[0]
	id := m.Get("params.taskId")
	if id.Type != gjson.String {
		return errTaskID
	}
	if err := checkHeaders(in, id.Str); err != nil {
		return err
	}
	if !declaresTasks(m) {
		h.demandTasks(w, in)
		return nil
	}
	defer h.track(endsByItself)()
	ctx, cancel := until(ctx, h.alive)
	defer cancel(nil)
	if !isTaskID(id.Str) {
		return ts.serveServerTask(ctx, w, in)
	}
	v, err := ts.authenticate(ctx, in, id.Str)
	if err != nil {
		return err
	}
	t, err := ts.enter(ctx, v, id.Str)
	if err != nil {
		return err
	}

	result := []byte(`{"resultType":"complete"}`)
	switch m.Method {
	case methodGetTask:
		result, err = ts.get(ctx, v, t)
	case methodUpdateTask:
		err = ts.update(ctx, v, t)
	default:
		err = ts.advance(ctx, t, task.Event{Kind: task.Cancelled}, OutcomeCancelled, func() bool { return t.Kind != task.Handed })
	}
	if err == nil && t.Kind == task.Handed && m.Method != methodGetTask {
		_, err = ts.askAbout(ctx, in, t, m)
	}
	if err == nil {
		h.writeAnswer(w, jsonAnswer(http.StatusOK, resultOf(m.ID, result)))
	}
	return err
}

func (ts *taskHost) get(ctx context.Context, v visitor, t *storedTask) ([]byte, error) {
	t, err := ts.settle(ctx, t, v.Caller)
	if err != nil {
		return nil, err
	}
	view, err := ts.describe(ctx, v.in, t)
	if err != nil {
		return nil, err
	}
	view.ResultType = resultComplete
	return view.JSON()
}

// update stores the client's responses. Whichever replica stores the last one
// continues the call, with the credentials of that request.
func (ts *taskHost) update(ctx context.Context, v visitor, t *storedTask) error {
	h := ts.h
	var given task.Members
	if json.Unmarshal([]byte(v.in.requests[0].Get("params.inputResponses").Raw), &given) != nil || given == nil {
		return errTaskResponses
	}
	var (
		r       *runner
		next    *request
		at      home
		refusal error
	)
	// A client that hangs up now must not leave a claim that nobody acts on.
	changed, err := ts.change(h.storing, t, func() *task.Event {
		fresh, all := t.Accept(given)
		switch {
		case !fresh.AreObjects():
			// The server would fail the whole task for it.
			refusal = errTaskResponses
			return nil
		case len(fresh) == 0:
			return nil
		case all == nil:
			return &task.Event{Kind: task.Answered, Responses: fresh}
		}
		if next, refusal = continuation(v.in, *t.Call, all); refusal == nil {
			refusal = h.authorize(ctx, next)
		}
		if refusal == nil {
			// With no server to continue on, the task had better go on waiting.
			refusal = v.silence
		}
		if refusal == nil && r == nil {
			r, refusal = ts.newRunner(v.Caller, nil)
		}
		if refusal != nil {
			return nil
		}
		at = home{Replica: t.Replica, Instance: t.Instance}
		return new(r.working(t.Round))
	})
	switch {
	case r == nil:
	case changed && t.Run == r.run:
		r.task = new(*t)
		r.start(h.attempt(next, &at))
	case err != nil:
		r.task = new(*t)
		r.disown()
	default:
		r.release()
	}
	return errors.Join(err, refusal)
}

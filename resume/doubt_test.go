package resume_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
)

// doubt picks the next append that matches, however often it is sent. The store gives it no answer, and takes it all the same.
type doubt func(matches func(store.AppendRequest) bool)

// inDoubt runs a test with that append stored at once, and again with it stored after its sender has given up.
func inDoubt(t *testing.T, test func(*testing.T, *cluster, doubt)) {
	t.Helper()
	for name, delay := range map[string]time.Duration{"stored at once": 0, "stored late": resume.DefaultStoreHold + 2*time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onFakeClock(t, func(t *testing.T, c *cluster) {
				var wanted atomic.Pointer[func(store.AppendRequest) bool]
				var doubtful atomic.Pointer[store.Producer]
				c.faults.Append = func(ctx context.Context, next store.EventStore, req store.AppendRequest) (store.AppendResult, error) {
					if matches := wanted.Load(); matches != nil && (*matches)(req) && doubtful.CompareAndSwap(nil, &req.Producer) {
						time.AfterFunc(delay, func() { _, _ = next.Append(context.WithoutCancel(ctx), req) })
					}
					if lost := doubtful.Load(); lost != nil && *lost == req.Producer {
						return store.AppendResult{}, store.ErrOutcomeUnknown
					}
					return next.Append(ctx, req)
				}
				test(t, c, func(matches func(store.AppendRequest) bool) { wanted.Store(&matches) })
				equal(t, "an append was in doubt", doubtful.Load() != nil, true)
			})
		})
	}
}

// writes matches an append with that text, to the stream of that name or, if it is empty, to any.
func writes(stream, text string) func(store.AppendRequest) bool {
	return func(req store.AppendRequest) bool {
		return (stream == "" || req.Key.Stream == stream) && len(req.Events) > 0 && strings.Contains(string(req.Events[len(req.Events)-1]), text)
	}
}

// within fails the test unless the function that it returns is called in time.
func within(t *testing.T, limit time.Duration) (done func()) {
	t.Helper()
	began := time.Now()
	return func() {
		if took := time.Since(began); took > limit {
			t.Errorf("the client waited for %s", took)
		}
	}
}

func TestStreamIsHeldThoughAClaimOnItHadNoAnswer(t *testing.T) {
	t.Parallel()
	inDoubt(t, func(_ *testing.T, c *cluster, doubt doubt) {
		doubt(writes("listener", `"holder"`))
		c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
			for n := 1; retry.Sleep(r.Context(), 5*time.Second); n++ {
				mcptest.Send(w, mcptest.Progress(n))
			}
		})
		stream := c.connect(c.start()).Get("")
		for progress := int64(0); progress != 2; {
			progress = stream.Message().Get("params.progress").Int()
		}
	})
}

func TestReaderWhoseClaimHadNoAnswerDisplacesNobody(t *testing.T) {
	t.Parallel()
	inDoubt(t, func(_ *testing.T, c *cluster, doubt doubt) {
		client := c.loud(c.listener())
		stream := client.Get("")
		stream.Primed()
		doubt(writes("listener", ""))
		client.Get("").Want(http.StatusServiceUnavailable)
		time.Sleep(5 * time.Second)
		shout(client, "one")
		time.Sleep(5 * time.Second)
		client.Do(http.MethodDelete, "")
		stream.Take("one")
	})
}

func TestTakeoverThatHadNoAnswerHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	inDoubt(t, func(t *testing.T, c *cluster, doubt doubt) {
		c.resumingServer()
		a, b := c.start(), c.start()
		client := c.connect(a)
		c.connect(b).Get("").Primed() // keeps the replica's lease alive
		call := client.Call("1", "count", pausedCount).Take("1 2")
		a.crash()
		name, _ := splitID(t, call.Cursor)
		doubt(writes(name, ""))
		client = client.On(b.url)
		client.Get(call.Cursor).Expect("error(1,-32603)")
		time.Sleep(5 * time.Second)
		c.tools.Release()
		defer within(t, time.Minute)()
		client.Get(call.Cursor).Expect("3 4 5 result(1)")
	})
}

func TestRestoreWhoseClaimHadNoAnswerHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	inDoubt(t, func(t *testing.T, c *cluster, doubt doubt) {
		r := c.start(resume.WithCommitAfter(never))
		client := c.connect(r)
		c.connect(r).Call("1", "count", pausedCount).Take("1 2") // keeps the replica's lease alive
		c.forget()
		doubt(writes("restore", ""))
		client.Call("1", "count", `{}`).Want(http.StatusServiceUnavailable)
		time.Sleep(5 * time.Second)
		defer within(t, time.Second)()
		client.Call("2", "count", `{}`).Result()
	})
}

func TestKeyWhoseClaimHadNoAnswerIsFree(t *testing.T) {
	t.Parallel()
	inDoubt(t, func(_ *testing.T, c *cluster, doubt doubt) {
		client := keyed(c.connect(c.start(idempotent, resume.WithCommitAfter(never))))
		doubt(writes("claim", `"stream"`))
		client.Call("1", "count", `{}`).Want(http.StatusServiceUnavailable)
		time.Sleep(5 * time.Second)
		client.Call("2", "count", `{}`).Expect("result(2)")
		c.expectTools(1, 0)
	})
}

func TestCallThatAwaitsItsAnswerElsewhereEndsIfThatIsNotStored(t *testing.T) {
	t.Parallel()
	inDoubt(t, func(t *testing.T, c *cluster, doubt doubt) {
		c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
			if r.Method == http.MethodPost {
				w.WriteHeader(http.StatusAccepted)
				return
			}
			mcptest.Send(w)
			<-r.Context().Done()
		})
		client := c.connect(c.start())
		client.Get("").Primed()
		doubt(func(req store.AppendRequest) bool { return req.Options.Attrs["methods"] != "" })
		defer within(t, time.Minute)()
		client.Call("1", "any", `{}`).Expect("error(1,-32603)")
	})
}

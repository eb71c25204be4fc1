package resume_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
)

// storedText returns every payload in the store.
func (c *cluster) storedText() string {
	var text strings.Builder
	ctx := c.t.Context()
	for session, err := range store.Sessions(ctx, c.store, store.Scope{}) {
		equal(c.t, "list sessions", err, nil)
		for stream, err := range store.Streams(ctx, c.store, session.Key) {
			equal(c.t, "list streams", err, nil)
			fmt.Fprintln(&text, stream.Key, stream.Options.Attrs)
			for e := range c.store.After(ctx, stream.Key, stream.First-1, store.AfterOptions{}) {
				text.Write(e.Data)
			}
		}
	}
	return text.String()
}

func TestOnlyWhatIsAllowedIsRunAgain(t *testing.T) {
	t.Parallel()
	const again, lost = "3 4 5 result(1)", "error(1,-32603)"
	faults := map[string]func(c *cluster, a *replica, option resume.Option, client mcptest.Client, call *mcptest.Reply) *mcptest.Reply{
		"its replica dies": func(c *cluster, a *replica, option resume.Option, client mcptest.Client, call *mcptest.Reply) *mcptest.Reply {
			a.crash()
			return client.On(c.start(option).url).Get(call.Cursor)
		},
		"its server dies": func(c *cluster, _ *replica, _ resume.Option, _ mcptest.Client, call *mcptest.Reply) *mcptest.Reply {
			c.forget()
			c.upstreams[0].CloseClientConnections()
			return call
		},
	}
	for name, test := range map[string]struct {
		option     resume.Option
		tool, want string
	}{
		"by default":           {resume.WithToolReruns(), "look", lost},
		"a tool with a hint":   {resume.WithSafeReruns(), "look", again},
		"a tool with no hint":  {resume.WithSafeReruns(), "count", lost},
		"a tool that is named": {resume.WithToolReruns("count"), "count", again},
		"another tool":         {resume.WithToolReruns("count"), "look", lost},
	} {
		for what, fault := range faults {
			t.Run(name+"/"+what, func(t *testing.T) {
				t.Parallel()
				onFakeClock(t, func(t *testing.T, c *cluster) {
					a := c.start(test.option)
					client := c.connect(a)
					call := client.Call("1", test.tool, `{"to":5,"pause":2,"text":"an argument"}`).Take("1 2")
					equal(t, "the arguments are stored", strings.Contains(c.storedText(), "an argument"), test.want == again)
					call = fault(c, a, test.option, client, call)
					time.AfterFunc(20*time.Second, c.tools.Release)
					for _, m := range call.Expect(test.want) {
						if token := m.Get("params.progressToken"); token.Exists() {
							equal(t, "the progress token", token.Str, "p")
						}
					}
					reruns := 0
					if test.want == again {
						reruns = 1
					}
					equal(t, "runs", int(c.tools.Runs.Load()), 1+reruns)
					equal(t, "reruns", c.observed(resume.KindRerun, resume.OutcomeOK), reruns)
				})
			})
		}
	}
}

func TestCallIsRunThreeTimesAtMostAcrossReplicas(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		holder := c.start(resume.WithSafeReruns())
		client := c.connect(holder)
		call := client.Call("1", "look", pausedCount).Take("1 2")
		cursor := call.Cursor
		for range 3 {
			holder.crash()
			call.Close()
			holder = c.start(resume.WithSafeReruns())
			call = client.On(holder.url).Get(cursor)
			time.Sleep(15 * time.Second)
		}
		call.Expect("error(1,-32603)")
		c.expectTools(3, 3)
	})
}

func TestRerunTakesBackTheOldRunsQuestion(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		a, b := c.start(resume.WithToolReruns("ask")), c.start(resume.WithToolReruns("ask"))
		client := c.connect(a)
		call := client.Call("1", "ask", `{}`)
		old := call.Message()
		a.crash()
		client = client.On(b.url)
		call = client.Get(call.Cursor)
		equal(t, "the cancelled question", call.Message().Get("params.requestId").Raw, old.Get("id").Raw)
		fresh := call.Message()
		client.Post(mcptest.Answer(old, "stale")).Want(http.StatusAccepted)
		client.Post(mcptest.Answer(fresh, "Ada")).Want(http.StatusAccepted)
		equal(t, "the answer", call.Result(), "Ada")
	})
}

func TestCancellationReachesALaterRun(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"its replica", "another"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			onFakeClock(t, func(_ *testing.T, c *cluster) {
				a := c.start(resume.WithSafeReruns())
				client := c.connect(a)
				call := client.Call("1", "look", pausedCount).Take("1 2")
				c.upstreams[0].CloseClientConnections()
				c.expectTools(2, 1)
				if where == "another" {
					client = client.On(c.start().url)
				}
				client.Cancel("1")
				call.Expect("")
				c.expectTools(2, 2)
			})
		})
	}
}

// flaky is a server whose first answers break off. Its one tool has a hint for as long as hinted is set.
type flaky struct {
	runs, failures atomic.Int64
	hinted         atomic.Bool
}

func (f *flaky) script(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
	id := body.Get("id").Raw
	switch {
	case body.Get("method").Str == "tools/list" && !body.Get("params.cursor").Exists():
		mcptest.JSON(w, `{"jsonrpc":"2.0","id":`+id+`,"result":{"tools":[],"nextCursor":"more"}}`)
	case body.Get("method").Str == "tools/list":
		mcptest.JSON(w, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"tools":[{"name":"any","annotations":{"idempotentHint":%t}}]}}`, id, f.hinted.Load()))
	case f.runs.Add(1) > f.failures.Load():
		mcptest.JSON(w, mcptest.Result(id))
	case body.Get("params.arguments.stream").Bool():
		mcptest.Send(w, strings.Replace(mcptest.Progress(int(f.runs.Load())), `"p"`, body.Get("params._meta.progressToken").Raw, 1))
		fallthrough
	default:
		f.hinted.Store(!body.Get("params.arguments.unhint").Bool())
		panic(http.ErrAbortHandler)
	}
}

func TestAnswerThatBreaksOffIsAskedForAgainInAndOutOfSessions(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		request        string
		failures, runs int64
		want           string
	}{
		"a read-only method":     {mcptest.Request("1", "resources/read", `{"uri":"x"}`), 2, 3, "result(1)"},
		"another method":         {mcptest.Request("1", "x/charge", `{}`), 1, 1, "error(1,-32603)"},
		"a tool on a later page": {mcptest.ToolCall("1", "any", `{}`), 1, 2, "result(1)"},
		"a stream":               {mcptest.ToolCall("1", "any", `{"stream":true}`), 2, 3, "1 2 result(1)"},
		"too often":              {mcptest.ToolCall("1", "any", `{"stream":true}`), 9, 3, "1 2 3 error(1,-32603)"},
		"a hint that is gone":    {mcptest.ToolCall("1", "any", `{"stream":true,"unhint":true}`), 1, 1, "1 error(1,-32603)"},
		"a tool that is unknown": {mcptest.ToolCall("1", "other", `{}`), 1, 1, "error(1,-32603)"},
	} {
		for _, era := range []string{"2025-11-25", "2026-07-28"} {
			t.Run(name+"/"+era, func(t *testing.T) {
				t.Parallel()
				inBothModesOnFakeClock(t, func(t *testing.T, c *cluster) {
					var server flaky
					server.failures.Store(test.failures)
					server.hinted.Store(true)
					c.script(server.script)
					client := c.client(c.start(resume.WithSafeReruns()))
					if client.Version = era; era == "2025-11-25" {
						client = client.Initialize()
					}
					equal(t, "messages", mcptest.Summary(client.Post(test.request).Rest()...), test.want)
					equal(t, "runs", server.runs.Load(), test.runs)
				})
			})
		}
	}
}

func TestTaskIsRunAgainWhereThatIsAllowed(t *testing.T) {
	t.Parallel()
	again := resume.WithToolReruns("work")
	for name, fault := range map[string]func(*cluster, *replica){
		"its replica dies":      func(_ *cluster, r *replica) { r.crash() },
		"its replica is closed": func(_ *cluster, r *replica) { _ = r.Close() },
		"its server dies":       func(c *cluster, _ *replica) { c.upstreams[0].CloseClientConnections() },
	} {
		for faults, want := range map[int]string{2: "completed", 3: "failed"} {
			t.Run(name+"/"+want, func(t *testing.T) {
				t.Parallel()
				onFakeClock(t, func(t *testing.T, c *cluster) {
					tools := c.taskTools()
					holder := c.start(taskSoon, again)
					id := c.taskClient(holder).Start("work", taskJob("job"))
					for range faults {
						fault(c, holder)
						if name != "its server dies" {
							holder = c.start(taskSoon, again)
						}
						time.Sleep(15 * time.Second)
						c.taskClient(holder).Task(id)
						time.Sleep(time.Second)
					}
					tools.Release("job")
					c.taskClient(holder).Await(id, want)
					equal(t, "runs", tools.Runs("job"), 3)
				})
			})
		}
	}
}

func TestTakenOverRerunKeepsItsProgressWhenItsRequestHasExpired(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		c.resumingServer()
		a, b := c.start(resume.WithSafeReruns()), c.start(resume.WithSafeReruns())
		client := c.connect(a)
		call := client.Call("1", "look", pausedCount)
		first := call.Primed()
		call.Take("1 2")
		c.forget()
		c.upstreams[0].CloseClientConnections()
		time.Sleep(20 * time.Second)
		c.purge(client, first)
		a.crash()
		time.AfterFunc(20*time.Second, c.tools.Release)
		client.On(b.url).Get(call.Cursor).Expect("3 4 5 result(1)")
	})
}

func TestLargeRequestThatMayBeRunAgainCanBeResumed(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3 << 20, 17 << 20, 40 << 20} {
		t.Run(fmt.Sprint(size>>20, " MiB"), func(t *testing.T) {
			onFakeClock(t, func(_ *testing.T, c *cluster) {
				proceed := make(chan struct{})
				c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
					if r.Method == http.MethodGet {
						w.WriteHeader(http.StatusMethodNotAllowed)
						return
					}
					mcptest.Send(w, mcptest.Progress(1))
					<-proceed
					mcptest.Send(w, mcptest.Result("1"))
				})
				time.AfterFunc(5*time.Second, func() { close(proceed) })
				client := c.connect(c.start(resume.WithToolReruns("any"), resume.WithLimits(resume.Limits{BodyBytes: 64 << 20})))
				call := client.Call("1", "any", `{"text":"`+strings.Repeat("x", size)+`"}`).Take("1")
				call.Close()
				time.Sleep(6 * time.Second)
				client.Get(call.Cursor).Expect("result(1)")
			})
		})
	}
}

func TestFencedRunnerHangsUpOnTheOldRun(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		tools, again := c.taskTools(), resume.WithToolReruns("work")
		a, pause, wake := c.startPausable(taskSoon, again)
		id := c.taskClient(a).Start("work", taskJob("job"))
		pause()
		time.Sleep(15 * time.Second)
		c.taskClient(c.start(taskSoon, again)).Task(id)
		wake()
		time.Sleep(time.Minute)
		equal(t, "runs", tools.Runs("job"), 2)
		equal(t, "the old run is cancelled", tools.HungUp("job"), true)
	})
}

func TestToolsAreListedOnceAMinuteThoughOneIsUnlisted(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		var listings atomic.Int64
		c.script(func(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
			if body.Get("method").Str == "tools/list" {
				listings.Add(1)
			}
			mcptest.JSON(w, mcptest.Result(body.Get("id").Raw))
		})
		client := c.connect(c.start(resume.WithSafeReruns()))
		for range 10 {
			client.Call("1", "unlisted", `{}`).Expect("result(1)")
		}
		equal(t, "listings", listings.Load(), 1)
	})
}

func TestListingThatFailsIsLogged(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		c.script(func(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
			if body.Get("method").Str == "tools/list" {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			mcptest.JSON(w, mcptest.Result(body.Get("id").Raw))
		})
		c.connect(c.start(resume.WithSafeReruns())).Call("1", "any", `{}`).Expect("result(1)")
		equal(t, "warnings", strings.Count(c.log.String(), "did not list its tools"), 1)
	})
}

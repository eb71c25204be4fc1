package resume_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/internal/testkit/tasktest"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
)

// In a tight budget, one large message has most of its lane.
const (
	tightMemory = 2 << 20
	largeBytes  = 600 << 10
)

func lane(m *resume.Memory, l budget.Lane) budget.Usage {
	synctest.Wait()
	return (*budget.Budget)(m).Usage()[l]
}

// newMemory returns a budget, all of which must have been given back when the replicas that start later have stopped.
func (c *cluster) newMemory(bytes int) *resume.Memory {
	m := resume.NewMemory(bytes)
	c.t.Cleanup(func() {
		for l := budget.Urgent; l <= budget.Lookups; l++ {
			if usage := lane(m, l); usage.Held != 0 {
				c.t.Errorf("room was not given back: %+v", usage)
			}
		}
	})
	return m
}

func (c *cluster) tight(opts ...resume.Option) (*replica, *resume.Memory) {
	m := c.newMemory(tightMemory)
	return c.start(append(opts, resume.WithMemory(m))...), m
}

func TestStalledReaderMakesWay(t *testing.T) {
	t.Parallel()
	text := strings.Repeat("x", largeBytes)
	server := func(w http.ResponseWriter, r *http.Request, body gjson.Result) {
		result := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"result":{"text":%q}}`, text)
		switch body.Get("params.name").Str {
		case "stream":
			mcptest.Send(w, mcptest.Progress(1), result)
		case "behind small ones":
			for i := range 100 {
				mcptest.Send(w, `{"jsonrpc":"2.0","method":"n","params":{"p":"`+text[:1000+i]+`"}}`)
				time.Sleep(time.Millisecond * time.Duration(i%10/9))
			}
			mcptest.Send(w, result)
		case "json", "work":
			mcptest.JSON(w, result)
		case "refusal":
			w.WriteHeader(http.StatusUnprocessableEntity)
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":%q}}`, text)
		default:
			if r.Method != http.MethodGet {
				mcptest.JSON(w, mcptest.Result(body.Get("id").Raw))
				return
			}
			mcptest.Send(w, `{"jsonrpc":"2.0","method":"n","params":{"p":"`+text+`"}}`)
			<-r.Context().Done()
		}
	}
	// A path prepares a client, and returns what gets it a large message.
	type path func(mcptest.Client) func() *mcptest.Reply
	inSession := func(tool string) path {
		return func(c mcptest.Client) func() *mcptest.Reply {
			return func() *mcptest.Reply { return c.Call("1", tool, "{}") }
		}
	}
	// All connections have one address here, so the session's header stays to tell the clients apart.
	modern := func(c mcptest.Client, plain bool) tasktest.Client {
		c.Session += "-unknown"
		return tasktest.Client{Client: c, Plain: plain}
	}
	sessionless := func(tool string, plain bool) path {
		return func(c mcptest.Client) func() *mcptest.Reply {
			return func() *mcptest.Reply { return modern(c, plain).Tool(tool, "{}") }
		}
	}
	for name, prepare := range map[string]path{
		"stream": inSession("stream"), "json": inSession("json"), "refusal": inSession("refusal"), "queued": inSession("behind small ones"),
		"passed stream": sessionless("stream", true), "passed json": sessionless("json", true),
		"candidate's stream": sessionless("stream", false), "candidate's json": sessionless("json", false),
		"replay": func(c mcptest.Client) func() *mcptest.Reply {
			call := c.Call("1", "stream", "{}")
			cursor := call.Primed()
			call.Body()
			return func() *mcptest.Reply { return c.Get(cursor) }
		},
		"standalone": func(c mcptest.Client) func() *mcptest.Reply {
			return func() *mcptest.Reply { return c.Get("") }
		},
		"task": func(c mcptest.Client) func() *mcptest.Reply {
			client := modern(c, false)
			id := client.Start("work", "{}")
			client.Await(id, "completed")
			return func() *mcptest.Reply { return client.About("tasks/get", id) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModesOnFakeClock(t, func(t *testing.T, c *cluster) {
				c.script(server)
				home := c.start() // in process, its server is reached through a peer
				r, memory := c.tight(taskAlways)
				stall, fetch := prepare(c.connect(home).On(r.url)), prepare(c.connect(r))
				stall()
				time.Sleep(time.Second)
				if held := lane(memory, budget.Messages).Held; held < largeBytes {
					t.Fatalf("%d bytes are counted for the stalled client", held)
				}

				began := time.Now()
				small := make(chan time.Duration, 1)
				time.AfterFunc(time.Second, func() {
					c.connect(r).Call("1", "small", "{}").Result()
					small <- time.Since(began)
				})
				reply := fetch()
				for reply.IsStream() && !strings.Contains(reply.Message().Data, text) {
					continue
				}
				if !reply.IsStream() && !strings.Contains(reply.Body(), text) {
					t.Fatalf("got %.300s", &reply.Wire)
				}
				equal(t, "the wait", time.Since(began).Round(time.Second), budget.Patience-time.Second)
				equal(t, "the time of the small call", (<-small).Round(time.Second), time.Second)
				equal(t, "evictions", lane(memory, budget.Messages).Evictions, 1)
				equal(t, "bytes held afterwards", lane(memory, budget.Messages).Held, 0)
			})
		})
	}
}

func argumentsOf(bytes int) string { return `{"text":"` + strings.Repeat("x", bytes) + `"}` }

func sized(id string, bytes int) string {
	return mcptest.ToolCall(id, "t", argumentsOf(bytes-len(mcptest.ToolCall(id, "t", argumentsOf(0)))))
}

func TestRequestWithTooManyHeadersIsRefused(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		client := c.connect(c.start())
		for i := range 1000 {
			if i == 900 {
				client.Call("1", "count", `{}`).Result()
			}
			client = client.With(fmt.Sprint("X-", i), "1")
		}
		client.Call("2", "count", `{}`).Want(http.StatusRequestHeaderFieldsTooLarge)
	})
}

func TestPaddingTakesRoom(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		lane    budget.Lane
		request string
		padding int
	}{
		"of a small request":              {budget.SmallRequests, mcptest.ToolCall("1", "t", "{}"), 50 << 10},
		"of one that starts like a reply": {budget.Requests, `{"error":null,"params":{"text":"` + strings.Repeat("x", 70<<10) + `"},"jsonrpc":"2.0","id":1,"method":"m"}`, 300 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, c *cluster) {
				c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
					mcptest.Send(w, mcptest.Progress(1))
					<-r.Context().Done()
				})
				r, memory := c.tight()
				c.connect(r).Post(test.request + strings.Repeat(" ", test.padding)).Take("1")
				if held := lane(memory, test.lane).Held; held < test.padding {
					t.Errorf("%d bytes are counted", held)
				}
			})
		})
	}
}

func TestStalledUploaderMakesWay(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		c.script(func(w http.ResponseWriter, _ *http.Request, _ gjson.Result) { mcptest.JSON(w, mcptest.Result("1")) })
		r, _ := c.tight()
		body := mcptest.ToolCall("1", "t", argumentsOf(400<<10))
		conn := must(c.network.Dial(t.Context(), "tcp", r.http.Listener.Addr().String()))
		defer func() { _ = conn.Close() }()
		must(fmt.Fprintf(conn, "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(body), body[:len(body)-1]))

		began := time.Now()
		c.connect(r).Post(body).Result()
		equal(t, "the wait", time.Since(began), budget.Patience)
		if answer := string(must(io.ReadAll(conn))); !strings.HasPrefix(answer, "HTTP/1.1 503") {
			t.Errorf("the uploader got %q", answer)
		}
	})
}

func TestFullBudgetRefusesOnlyNewCalls(t *testing.T) {
	t.Parallel()
	inBothModesOnFakeClock(t, func(t *testing.T, c *cluster) {
		finish := make(chan struct{})
		c.script(func(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
			if !body.Get("method").Exists() {
				w.WriteHeader(http.StatusAccepted)
				return
			}
			<-finish
			mcptest.JSON(w, mcptest.Result(body.Get("id").Raw))
		})
		r, memory := c.tight()
		client := c.connect(r)
		running := []*mcptest.Reply{client.Post(sized("1", lane(memory, budget.Requests).Size))}
		for i := range lane(memory, budget.SmallRequests).Size / budget.Small {
			running = append(running, c.connect(r).Post(sized(fmt.Sprint(2+i), budget.Small)))
		}

		for _, bytes := range []int{200, largeBytes} {
			began := time.Now()
			refused := client.Post(sized("9", bytes)).Want(http.StatusServiceUnavailable)
			equal(t, "the wait", time.Since(began), budget.Wait)
			equal(t, "Retry-After", refused.Header.Get("Retry-After"), "1")
		}
		began := time.Now()
		client.Post(mcptest.Request("8", "ping", "{}")).Result()
		client.Cancel("7")
		for _, bytes := range []int{0, 100 << 10} {
			client.Post(`{"jsonrpc":"2.0","id":1,"result":` + argumentsOf(bytes) + `}`).Want(http.StatusAccepted)
		}
		equal(t, "the wait of what has a reserve", time.Since(began), 0)
		// A call that starts like an answer gets no use of the reserve.
		client.Post(`{"jsonrpc":"2.0","id":9,"result":` + argumentsOf(100<<10) + `,"method":"tools/call"}`).Want(http.StatusServiceUnavailable)

		close(finish)
		for _, call := range running {
			call.Result()
		}
		client.Post(sized("9", largeBytes)).Result()
	})
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// It measures the heap, and so runs alone.
func TestStandaloneStreamsDoNotKeepTheBodiesThatRestoredThem(t *testing.T) {
	const sessions, bodyBytes = 8, 2 << 20
	onFakeClock(t, func(t *testing.T, c *cluster) {
		server := c.forgetful(http.StatusNotFound, "", func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
			if r.Method == http.MethodPost {
				mcptest.JSON(w, mcptest.Result("1"))
				return
			}
			mcptest.Send(w)
			<-r.Context().Done()
		})
		r, clients := c.listener(resume.WithToolReruns("t")), make([]mcptest.Client, sessions)
		for i := range clients {
			clients[i] = c.connect(r)
			clients[i].Get("").Close()
		}
		growth := func() int {
			before := heap()
			for _, client := range clients {
				client.Call("1", "t", argumentsOf(bodyBytes)).Expect("result(1)")
			}
			time.Sleep(time.Minute)
			runtime.GC() // which empties the pools
			return heap() - before
		}
		ordinary := growth() // the test's own client keeps its bodies
		server.sessions.Clear()
		if kept := growth() - ordinary; kept > sessions*bodyBytes/2 {
			t.Errorf("the restores have kept %d KiB", kept>>10)
		}
		equal(t, "sessions opened", server.opened.Load(), 2*sessions)
	})
}

// It measures the heap, and so runs alone.
func TestRunningCallsDoNotKeepTheirBodies(t *testing.T) {
	const calls, bodyBytes = 8, 2 << 20
	for _, inProcess := range []bool{false, true} {
		onFakeClock(t, func(t *testing.T, c *cluster) {
			c.inProcess = inProcess
			c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
				mcptest.Send(w, mcptest.Progress(1))
				<-r.Context().Done()
			})
			home := c.start()
			r, _ := c.tight()
			// The test's own client would keep a body for as long as its response.
			post := func(session string) {
				conn := must(c.network.Dial(t.Context(), "tcp", r.http.Listener.Addr().String()))
				t.Cleanup(func() { _ = conn.Close() })
				body := mcptest.ToolCall("1", "t", argumentsOf(bodyBytes))
				must(fmt.Fprintf(conn, "POST /mcp HTTP/1.1\r\nHost: localhost\r\nMcp-Session-Id: %s\r\nContent-Length: %d\r\n\r\n%s", session, len(body), body))
				status := make([]byte, len("HTTP/1.1 200"))
				must(io.ReadFull(conn, status))
				equal(t, "status", string(status), "HTTP/1.1 200")
			}
			before := heap()
			for range calls {
				post(c.connect(r).Session)
				post(c.connect(home).Session)
				post("")
			}
			synctest.Wait()
			runtime.GC() // which empties the pools
			if grown := heap() - before; grown > calls*bodyBytes*3/4 {
				t.Errorf("the heap has grown by %d KiB", grown>>10)
			}
		})
	}
}

func TestLargeResultOutwaitsABusyStore(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		result := `{"jsonrpc":"2.0","id":1,"result":` + argumentsOf(largeBytes) + `}`
		c.script(func(w http.ResponseWriter, _ *http.Request, _ gjson.Result) { mcptest.Send(w, result) })
		turn := time.Now().Add(3*resume.DefaultStoreHold + time.Second)
		c.faults.Append = func(ctx context.Context, next store.EventStore, req store.AppendRequest) (store.AppendResult, error) {
			if n := len(req.Events); n > 0 && len(req.Events[n-1]) > largeBytes && !retry.Sleep(ctx, time.Until(turn)) {
				return store.AppendResult{}, store.ErrOutcomeUnknown
			}
			return next.Append(ctx, req)
		}
		r, _ := c.tight()
		client := c.connect(r)
		call := client.Call("1", "t", "{}")
		cursor := call.Primed()
		call.Expect("result(1)")
		equal(t, "the replay is exact", client.Get(cursor).Message().Data == result, true)
	})
}

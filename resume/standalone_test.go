package resume_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/testkit/faultystore"
	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/internal/testkit/testproc"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
)

// fixtureGap is how a gap is announced in a session of the default server.
const fixtureGap = "gap notifications/tools/list_changed"

// countStreams counts the GETs that the servers have open, and have had.
func (c *cluster) countStreams() (open, total *atomic.Int64) {
	open, total = new(atomic.Int64), new(atomic.Int64)
	c.wrap = func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				// Until its first flush, a stream would miss what the server sends.
				count := sync.OnceFunc(func() { open.Add(1) })
				defer func() { count(); open.Add(-1) }()
				w = onFlush{w, count}
				total.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	}
	return open, total
}

// listener starts a replica whose GET returns only once the server's stream is open.
func (c *cluster) listener(opts ...resume.Option) *replica {
	return c.start(append(opts, resume.WithCommitAfter(never))...)
}

func (c *cluster) loud(r *replica) mcptest.Client {
	client := c.connect(r)
	client.Post(mcptest.Request("1", "logging/setLevel", `{"level":"debug"}`)).Result()
	return client
}

func shout(client mcptest.Client, texts ...string) {
	client.T.Helper()
	for _, text := range texts {
		client.Call("9", "shout", fmt.Sprintf(`{"text":%q}`, text)).Result()
	}
}

func TestStandaloneStreamMovesBetweenConnections(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, c *cluster) {
		_, total := c.countStreams()
		a, b := c.listener(), c.listener()
		client := c.loud(a)
		first := client.Get("")
		shout(client, "one")
		cursor := first.Take("one").Cursor

		// The first connection is still open, and stands by for the second.
		second := client.On(b.url).Get("")
		equal(t, "priming id", second.Primed(), cursor)
		shout(client, "two")
		second.Take("two")
		first.Close()
		second.Close()

		shout(client, "three")
		client.Get(cursor).Take("two three")
		past := client.Get(withIndex(t, cursor, "500"))
		equal(t, "priming id past the end", past.Primed(), withIndex(t, cursor, "3"))
		shout(client, "four")
		past.Take("four")
		equal(t, "streams opened on the server", total.Load(), 1)
	})
}

func TestStandaloneStreamIsStoredWhileNobodyListens(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(_ *testing.T, c *cluster) {
		a, b := c.listener(), c.listener(resume.WithPollAfter(time.Millisecond))
		client := c.loud(a)
		client.On(b.url).Get("").Expect("")
		shout(client, "one", "two")
		client.Get("").Take("one two")
	})
}

func TestStandaloneStreamLingersOut(t *testing.T) {
	t.Parallel()
	inBothModesOnFakeClock(t, func(t *testing.T, c *cluster) {
		open, _ := c.countStreams()
		const linger = 20 * time.Second
		client := c.loud(c.listener(resume.WithLinger(linger)))
		stream := client.Get("")
		shout(client, "one")
		stream.Take("one").Close()
		time.Sleep(linger - time.Millisecond)
		equal(t, "streams open on the server while it lingers", open.Load(), 1)
		testproc.Eventually(t, "the server's stream is closed", func() bool { return open.Load() == 0 })

		stream = client.Get(stream.Cursor)
		testproc.Eventually(t, "the server's stream is open again", func() bool { return open.Load() == 1 })
		shout(client, "two")
		stream.Take(fixtureGap + " two")
	})
}

func TestIdleStandaloneStreamHasTwoFollowersOnOneReplica(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		var followers atomic.Int64
		c.faults.After = func(ctx context.Context, next store.EventStore, key store.Key, index int64, opts store.AfterOptions) faultystore.Events {
			return func(yield func(store.Event, error) bool) {
				followers.Add(1)
				defer followers.Add(-1)
				next.After(ctx, key, index, opts)(yield)
			}
		}
		expect := func(what string, n int64) {
			time.Sleep(time.Second)
			equal(t, "followers "+what, followers.Load(), n)
		}
		client := c.loud(c.listener(resume.WithLinger(time.Minute)))
		for range 2 {
			stream := client.Get("")
			expect("of the stream and of its register", 2)
			stream.Close()
			expect("while the holder looks out for a reader", 1)
		}
		time.Sleep(time.Minute)
		expect("once it has given up", 0)
	})
}

func TestStandaloneGapIsAnnounced(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(_ *testing.T, c *cluster) {
		client := c.loud(c.listener())
		stream := client.Get("")
		shout(client, "one", "two", "three")
		one := stream.Take("one").Cursor
		two := stream.Take("two").Cursor
		three := stream.Take("three").Cursor
		c.purge(client, two)
		client.Get(one).Take(fixtureGap + " three")

		// By now the store has forgotten the stream, but not the session.
		c.age(3 * time.Hour)
		stream = client.Get(three)
		shout(client, "four")
		stream.Take("four")
		client.Get(two).Take(fixtureGap + " four")
	})
}

func TestStandaloneStreamOutlivesItsHolder(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*replica){
		"drained": func(r *replica) { _ = r.Drain(context.Background()) },
		"dead":    func(r *replica) { r.store.SetDown(true); r.stop() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onFakeClock(t, func(t *testing.T, c *cluster) {
				c.server = func() http.Handler {
					return c.tools.NewServer(t, &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)})
				}
				quick := resume.WithReplicaTimeout(time.Second)
				a, b := c.listener(quick, resume.WithStoreHold(time.Second)), c.listener(quick)
				client := c.loud(a)
				first := client.Get("")
				client = client.On(b.url)
				shout(client, "zero")
				first.Take("zero")
				shout(client, "one")
				stream := client.Get(first.Take("one").Cursor).Want(http.StatusOK)
				end(a)
				// The server keeps events too, and is resumed from its own last id.
				shout(client, "two")
				stream.Take("two")
			})
		})
	}
}

// keepingEvents returns a server that can resume, and that gives the test a way to end each GET.
func (c *cluster) keepingEvents(t *testing.T, hangUps chan<- context.CancelFunc) http.Handler {
	t.Helper()
	server := c.tools.NewServer(t, &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, hangUp := context.WithCancel(r.Context())
		defer hangUp()
		if r.Method == http.MethodGet {
			hangUps <- hangUp
		}
		server.ServeHTTP(w, r.WithContext(ctx))
	})
}

func TestDisplacedHolderStoresNothingThatItsSuccessorHas(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		hangUps := make(chan context.CancelFunc, 16)
		c.server = func() http.Handler { return c.keepingEvents(t, hangUps) }
		quick := resume.WithReplicaTimeout(time.Second)
		a, b := c.listener(quick), c.listener(quick)
		client := c.loud(a)
		first := client.Get("")
		client = client.On(b.url)
		shout(client, "zero", "one")
		stream := client.Get(first.Take("zero one").Cursor).Want(http.StatusOK)

		a.store.SetDown(true)
		shout(client, "two") // which a has in hand
		(<-hangUps)()
		stream.Take("two")
		a.store.SetDown(false)
		time.Sleep(10 * time.Second)
		shout(client, "three")
		stream.Take("three")
	})
}

func TestBrokenResumeDoesNotStartAGoServersStreamOver(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		hangUps := make(chan context.CancelFunc, 16)
		var resumes atomic.Int64
		c.server = func() http.Handler {
			server := c.keepingEvents(t, hangUps)
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Last-Event-ID") != "" && resumes.Add(1) == 1 {
					w.WriteHeader(http.StatusBadGateway)
					return
				}
				if r.Method == http.MethodGet {
					// A replay that came all at once would be recognised by its last message.
					w = onFlush{w, func() { time.Sleep(time.Millisecond) }}
				}
				server.ServeHTTP(w, r)
			})
		}
		client := c.loud(c.listener())
		stream := client.Get("")
		for _, text := range []string{"zero", "one"} {
			time.Sleep(time.Second)
			shout(client, text)
			stream.Take(text)
		}
		time.Sleep(time.Second)
		(<-hangUps)()
		time.Sleep(10 * time.Second)
		shout(client, "two")
		stream.Take("two")
	})
}

func TestStandaloneMessageThatIsTooLargeIsReplacedInItsPlace(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
		mcptest.Send(w, mcptest.Progress(1)+"\n\ndata: "+strings.Repeat("x", 2000)+"\n\ndata: "+mcptest.Progress(3))
		<-r.Context().Done()
	})
	c.connect(c.listener(resume.WithLimits(resume.Limits{EventBytes: 1000}))).Get("").Take("1 gap 3")
}

func TestServerThatCannotResumeItsStandaloneStreamLeavesAGap(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	var opened atomic.Int64
	c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
		if r.Header.Get("Last-Event-ID") != "" {
			http.Error(w, "events purged", http.StatusBadRequest)
			return
		}
		if opened.Add(1) == 1 {
			mcptest.Send(w, mcptest.Progress(1)+"\nid: one")
			return
		}
		mcptest.Send(w, mcptest.Progress(3))
		<-r.Context().Done()
	})
	c.connect(c.listener()).Get("").Take("1 gap 3")
}

func TestForgottenStreamOfADeadHolderIsAGap(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		a, b := c.listener(), c.listener()
		client := c.loud(a)
		client.Get("").Primed()
		client = client.On(b.url)
		stream := client.Get("")
		shout(client, "one")
		stream.Take("one").Close()
		testproc.Eventually(t, "the reader has left", func() bool { return strings.Count(c.dump(), `{"holder"`) == 1 })
		shout(client, "two")
		testproc.Eventually(t, "the message is stored", func() bool { return strings.Contains(c.dump(), `"two"`) })
		a.store.SetDown(true)
		a.stop()
		c.age(3 * time.Hour)
		client.Get(stream.Cursor).Take(fixtureGap)
	})
}

// ticking is a server whose standalone streams say every ten seconds which of them they are. refuse may answer a GET in its place.
func (c *cluster) ticking(refuse func(http.ResponseWriter, int64) bool) {
	var gets atomic.Int64
	c.script(func(w http.ResponseWriter, r *http.Request, body gjson.Result) {
		if r.Method == http.MethodPost {
			mcptest.JSON(w, mcptest.Result(body.Get("id").Raw))
			return
		}
		n := gets.Add(1)
		if refuse != nil && refuse(w, n) {
			return
		}
		for mcptest.Send(w); retry.Sleep(r.Context(), 10*time.Second); {
			mcptest.Send(w, mcptest.Progress(int(n)))
		}
	})
}

// expectSoon deletes the session after a while, and checks what its stream has had by then.
func expectSoon(client mcptest.Client, stream *mcptest.Reply, wait time.Duration, want string) {
	client.T.Helper()
	time.Sleep(wait)
	client.Do(http.MethodDelete, "")
	if body := stream.Body(); !strings.Contains(body, want) {
		client.T.Errorf("the stream has not had %s:\n%s", want, body)
	}
}

func TestStreamIsAskedForAgainAfterASlowRefusal(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		c.ticking(func(w http.ResponseWriter, get int64) bool {
			if get == 1 {
				time.Sleep(2 * resume.DefaultCommitAfter)
				w.WriteHeader(http.StatusMethodNotAllowed)
			}
			return get == 1
		})
		client := c.connect(c.start())
		expectSoon(client, client.Get(""), 45*time.Second, mcptest.Progress(2))
	})
}

func TestServerThatAlwaysRefusesSlowlyIsSeldomAsked(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		var gets atomic.Int64
		c.ticking(func(w http.ResponseWriter, get int64) bool {
			gets.Store(get)
			time.Sleep(2 * resume.DefaultCommitAfter)
			w.WriteHeader(http.StatusMethodNotAllowed)
			return true
		})
		client := c.connect(c.start())
		client.Patience = time.Hour
		client.Get("")
		time.Sleep(time.Minute)
		equal(t, "GETs in the first minute", gets.Load(), 3)
		time.Sleep(10 * time.Minute)
		equal(t, "GETs ten minutes later", gets.Load(), 5)
	})
}

// absence, while it is true, makes a server deny its first session, though that session's open streams go on.
type absence struct {
	atomic.Bool

	first atomic.Value
}

func (a *absence) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id := r.Header.Get("Mcp-Session-Id"); id != "" && !a.first.CompareAndSwap(nil, id) && id == a.first.Load() && a.Load() {
			http.Error(w, "Session not found", http.StatusNotFound)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func TestStreamReturnsToItsHomeIfARestoreIsNotRecorded(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		var away absence
		var unwritable atomic.Bool
		c.faults.Append = func(ctx context.Context, next store.EventStore, req store.AppendRequest) (store.AppendResult, error) {
			if req.Key.Stream == "session" && unwritable.Load() {
				return store.AppendResult{}, store.ErrUnavailable
			}
			return next.Append(ctx, req)
		}
		c.ticking(nil)
		c.wrap = away.wrap
		client := c.connect(c.listener())
		stream := client.Get("")
		away.Store(true)
		unwritable.Store(true)
		time.AfterFunc(time.Second, func() { away.Store(false) })
		client.Call("1", "any", `{}`).Want(http.StatusServiceUnavailable)
		expectSoon(client, stream, 45*time.Second, mcptest.Progress(3))
	})
}

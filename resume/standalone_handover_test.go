package resume_test

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/store"
)

// stallable returns a switch that stops the next reader to claim a message, just before it would send it.
func (c *cluster) stallable() (stall *atomic.Bool) {
	stall = new(atomic.Bool)
	c.faults.Append = func(ctx context.Context, next store.EventStore, req store.AppendRequest) (store.AppendResult, error) {
		result, err := next.Append(ctx, req)
		if writes("listener", "")(req) && claimsEvents(req) && stall.Swap(false) {
			<-ctx.Done()
			return store.AppendResult{}, store.ErrOutcomeUnknown
		}
		return result, err
	}
	return stall
}

func claimsEvents(req store.AppendRequest) bool {
	state := must(schema.DecodeState[schema.Listeners](req.Events[0]))
	return state.Sender != schema.Claim{} && state.Sender == state.Reader
}

func shoutAndWait(client mcptest.Client, text string) {
	shout(client, text)
	time.Sleep(100 * time.Millisecond)
}

func TestDisplacedReaderGivesBackWhatItDidNotSend(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		c.stallable().Store(true)
		client := c.loud(c.listener())
		first := client.Get("")
		shoutAndWait(client, "one")
		time.AfterFunc(time.Second, first.Close)
		second := client.On(c.listener().url).Get("")
		shout(client, "two")
		second.Take("one two")
	})
}

func TestDisplacedReaderThatSentAllHoldsUpNobody(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		client := c.loud(c.listener())
		defer within(t, time.Millisecond)()
		for _, text := range []string{"one", "two", "three"} {
			stream := client.Get("")
			shout(client, text)
			stream.Take(text)
		}
	})
}

func TestWhatADeadReaderHadClaimedIsAGap(t *testing.T) {
	t.Parallel()
	// The holder is on the replica that lives, so nothing else makes a gap.
	lose := func(c *cluster) (mcptest.Client, *mcptest.Reply) {
		c.stallable().Store(true)
		client, doomed := c.loud(c.listener()), c.listener()
		standingBy := client.Get("")
		client.On(doomed.url).Get("")
		shoutAndWait(client, "one")
		doomed.crash()
		return client, standingBy
	}
	t.Run("for a new connection, once", func(t *testing.T) {
		t.Parallel()
		onFakeClock(t, func(_ *testing.T, c *cluster) {
			client, standingBy := lose(c)
			standingBy.Close()
			client.Get("").Take(fixtureGap).Close()
			stream := client.Get("")
			shout(client, "two")
			stream.Take("two")
		})
	})
	t.Run("for one that stood by", func(t *testing.T) {
		t.Parallel()
		onFakeClock(t, func(_ *testing.T, c *cluster) {
			client, standingBy := lose(c)
			shout(client, "two")
			standingBy.Take(fixtureGap + " two")
		})
	})
	t.Run("unless the client has a cursor", func(t *testing.T) {
		t.Parallel()
		onFakeClock(t, func(_ *testing.T, c *cluster) {
			client, standingBy := lose(c)
			stream := client.Get(standingBy.Primed())
			shout(client, "two")
			stream.Take("one two")
		})
	})
}

func TestConnectionThatIsDisplacedWhileItWaitsHasAGapAndSettlesForNobody(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		c.stallable().Store(true)
		client := c.loud(c.listener())
		first := client.Get("")
		shoutAndWait(client, "one")
		var last sync.WaitGroup
		last.Go(func() {
			time.Sleep(time.Second)
			time.AfterFunc(time.Second, first.Close)
			client.Get("").Take("one")
		})
		client.Get("").Take(fixtureGap)
		last.Wait()
	})
}

func TestConnectionThatStoodByRepeatsNothingThatItSent(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		stall := c.stallable()
		client := c.loud(c.listener())
		first := client.Get("")
		start := first.Primed()
		shout(client, "one")
		first.Take("one")
		stall.Store(true)
		second := client.Get(start)
		time.Sleep(time.Second)
		second.Close()
		shout(client, "two")
		first.Take("two")
	})
}

func TestCursorAtTheEndSettlesForADeadReader(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		client, doomed := c.loud(c.listener()), c.listener()
		client.Get("").Close()
		first := client.On(doomed.url).Get("")
		shout(client, "one")
		cursor := first.Take("one").Cursor
		doomed.crash()
		client.Get(cursor).Primed()
		stream := client.Get("")
		shout(client, "two")
		stream.Take("two")
	})
}

func TestServersStreamIsNotStartedOverWhenWhatWasStoredHasGone(t *testing.T) {
	t.Parallel()
	// The Go SDK replays all that it has to a GET with no cursor.
	keepEvents := func(t *testing.T, c *cluster) {
		t.Helper()
		c.server = func() http.Handler { return c.keepingEvents(t, make(chan context.CancelFunc, 16)) }
	}
	hear := func(client mcptest.Client, stream *mcptest.Reply, texts ...string) {
		for _, text := range texts {
			shoutAndWait(client, text)
			stream.Take(text)
		}
	}
	t.Run("with age, and its holder is dead", func(t *testing.T) {
		t.Parallel()
		onFakeClock(t, func(t *testing.T, c *cluster) {
			keepEvents(t, c)
			doomed := c.listener()
			client := c.loud(doomed)
			stream := client.Get("")
			hear(client, stream, "one", "two")
			c.age(90 * time.Minute)
			doomed.crash()
			client = client.On(c.listener().url)
			stream = client.Get(stream.Cursor)
			time.Sleep(30 * time.Second)
			hear(client, stream, "three")
		})
	})
	for name, meanwhile := range map[string]func(owner mcptest.Client){
		"for a reader with other cookies":           func(owner mcptest.Client) { shoutAndWait(owner, "private") },
		"with age, for a reader with other cookies": func(mcptest.Client) { time.Sleep(3 * time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onFakeClock(t, func(t *testing.T, c *cluster) {
				keepEvents(t, c)
				c.wrap = login{anonymous: true}.wrap
				anonymous := c.loud(c.listener())
				owner := as(anonymous, cookies("sid=ada/1"))
				stream := owner.Get("")
				hear(owner, stream, "one", "two")
				stream.Close()
				meanwhile(owner)
				stream = anonymous.Get("").Take(fixtureGap)
				time.Sleep(10 * time.Second)
				hear(anonymous, stream, "three")
			})
		})
	}
	t.Run("or replayed from an old place to a reader with other cookies", func(t *testing.T) {
		t.Parallel()
		onFakeClock(t, func(t *testing.T, c *cluster) {
			var resumes atomic.Int64
			c.script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
				if r.Header.Get("Last-Event-ID") != "" {
					resumes.Add(1)
				}
				mcptest.Send(w)
				for n := 1; n <= 2 && retry.Sleep(r.Context(), time.Second); n++ {
					mcptest.Send(w, mcptest.Progress(n)+"\nid: "+strconv.Itoa(n))
				}
				<-r.Context().Done()
			})
			anonymous := c.connect(c.listener())
			as(anonymous, cookies("sid=ada/1")).Get("").Take("1").Close()
			time.Sleep(5 * time.Second)
			c.age(90 * time.Minute)
			anonymous.Get("").Take("gap")
			time.Sleep(10 * time.Second)
			equal(t, "resumes on the server", resumes.Load(), 0)
		})
	})
}

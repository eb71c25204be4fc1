package resume_test

import (
	"bytes"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/storage/archive"
	"github.com/mcp-streamd/streamd/internal/testkit/faultystore"
	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/internal/testkit/testproc"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
)

// rewindable is a store that can go back to a snapshot, as Redis does when it
// fails over to a replica that lags.
type rewindable struct {
	c     *cluster
	front *faultystore.Store
}

func (c *cluster) rewindable() rewindable {
	front := faultystore.New(c.newStore(), faultystore.Faults{})
	c.store = front
	return rewindable{c, front}
}

func (r rewindable) snapshot(opts archive.ImportOptions) (rollBack func()) {
	var file bytes.Buffer
	ctx, past := r.c.t.Context(), r.c.newStore()
	opts.Progress = func(archive.Totals) {}
	must((&archive.Exporter{Store: r.front.Next(), Progress: opts.Progress}).Export(ctx, &file))
	must(archive.Import(ctx, past, &file, opts))
	return func() { _ = r.front.Swap(past).Close() }
}

func TestCallWhoseEndWasRolledBackStillEnds(t *testing.T) {
	t.Parallel()
	for _, writer := range []string{"busy", "idle"} {
		t.Run(writer, func(t *testing.T) {
			t.Parallel()
			inBothModesOnFakeClock(t, func(_ *testing.T, c *cluster) {
				events := c.rewindable()
				client := c.connect(c.start(resume.WithReplicaTimeout(500 * time.Millisecond)))
				if writer == "busy" {
					client.Get("").Primed() // keeps the replica's lease alive
				}
				call := client.Call("1", "count", `{"to":2,"pause":1}`).Take("1")
				cursor, rollBack := call.Cursor, events.snapshot(archive.ImportOptions{})
				c.tools.Release()
				call.Result()
				rollBack()
				if writer == "busy" {
					// Time in the store proves nothing alone, and the wait outlasts a connection.
					c.age(4 * time.Minute)
					waiting := client.Get(cursor)
					time.Sleep(time.Second)
					waiting.Close()
					time.Sleep(2 * time.Minute)
				}
				client.Get(cursor).Expect("error(1,-32603)")
			})
		})
	}
}

func TestSilentCallIsNotTakenForOneThatWasRolledBack(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		c.config.SessionTTL = 6 * time.Second // a call is renewed four times in this
		client := c.connect(c.start(resume.WithReplicaTimeout(time.Second)))
		cursor := client.Call("1", "count", `{"pause":0}`).Primed()
		resumed := client.Get(cursor)
		name, _ := splitID(t, cursor)
		testproc.Eventually(t, "the call is older than three renewals", func() bool {
			info := must(c.store.Stat(t.Context(), store.Key{Session: store.ReservedPrefix + client.Session, Stream: name}))
			return info.Updated.Sub(info.Created) >= c.config.SessionTTL
		})
		c.tools.Release()
		resumed.Expect("result(1)")
	})
}

func TestRollbackInMidCallShiftsNothing(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(_ *testing.T, c *cluster) {
		events, steps := c.rewindable(), make(chan string)
		c.script(func(w http.ResponseWriter, _ *http.Request, _ gjson.Result) {
			mcptest.Send(w)
			for message := range steps {
				mcptest.Send(w, message)
			}
		})
		defer close(steps)
		client := c.connect(c.start())
		call := client.Call("1", "any", `{}`)
		start, rollBack := call.Primed(), events.snapshot(archive.ImportOptions{})
		steps <- mcptest.Progress(1)
		cursor := call.Take("1").Cursor
		rollBack()
		steps <- mcptest.Result("1")
		call.Expect("result(1)")
		client.Get(cursor).Expect("result(1)")
		client.Get(start).Expect("error(1,-32603)")
	})
}

func TestRollbackAndANewHolderSkipNothing(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		open, total := c.countStreams()
		events, quick := c.rewindable(), resume.WithReplicaTimeout(time.Second)
		a, b := c.listener(quick), c.listener(quick)
		client := c.loud(a)
		client.Get("").Primed()
		client = client.On(b.url)
		stream := client.Get("").Want(http.StatusOK)
		rollBack := events.snapshot(archive.ImportOptions{})
		shout(client, "one")
		stream.Take("one")
		a.store.SetDown(true)
		rollBack()
		a.stop()
		testproc.Eventually(t, "another replica holds the stream", func() bool { return total.Load() > 1 && open.Load() == 1 })
		shout(client, "two", "three")
		stream.Take(fixtureGap + " two three")
	})
}

func TestRollbackRevivesNoEndOfAStandaloneStream(t *testing.T) {
	t.Parallel()
	for _, gone := range []string{"holder", "reader", "nobody"} {
		t.Run(gone, func(t *testing.T) {
			t.Parallel()
			onFakeClock(t, func(_ *testing.T, c *cluster) {
				events := c.rewindable()
				c.ticking(nil)
				r := c.listener(resume.WithLinger(time.Second))
				client, other := c.connect(r), c.connect(r)
				client.Patience, other.Patience = time.Hour, time.Hour
				other.Get("").Primed() // keeps the replica's lease alive
				first := client.Get("")
				rollBack := events.snapshot(archive.ImportOptions{})
				var second *mcptest.Reply
				if gone != "holder" {
					second = client.Get("")
				}
				if gone != "nobody" {
					first.Close()
				}
				time.Sleep(2 * time.Second)
				rollBack()
				switch gone {
				case "holder":
					second = client.Get("")
				case "nobody":
					second = first
				}
				expectSoon(client, second, 3*time.Minute, "notifications/progress")
			})
		})
	}
}

func TestRollbackDuringARestore(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	events := c.rewindable()
	var onHello atomic.Pointer[func()]
	c.wrap = func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if f := onHello.Load(); f != nil && r.Header.Get("Mcp-Session-Id") == "" {
				(*f)()
			}
			next.ServeHTTP(w, r)
		})
	}
	client := c.connect(c.start())
	rollBack := events.snapshot(archive.ImportOptions{})
	client.Post(mcptest.Request("1", "logging/setLevel", `{"level":"debug"}`)).Result()
	onHello.Store(&rollBack)
	c.forget()
	client.Call("2", "count", `{}`).Result()
}

func TestSessionOutlivesNewEpochs(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	events := c.rewindable()
	client := c.connect(c.start())
	events.snapshot(archive.ImportOptions{NewEpochs: true})()
	client.Call("1", "count", `{}`).Result()
}

func TestEmptiedCallGivesNoMalformedID(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	client := c.connect(c.start())
	cursor := client.Call("1", "count", `{"pause":0}`).Primed()
	name, _ := splitID(t, cursor)
	// This is what renewing a call leaves when the store has lost its stream.
	key := store.Key{Session: store.ReservedPrefix + client.Session, Stream: name}
	options := must(c.store.Stat(t.Context(), key)).Options
	key.Stream = strings.Repeat("A", len(name))
	must(c.store.Open(t.Context(), key, options))
	equal(t, "priming id", client.Get(key.Stream+"_3").Primed(), key.Stream+"_0")
}

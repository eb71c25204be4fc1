package resume_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/store"
)

// stallDelivery stops the first reader that claims a message just before it would send it.
func (c *cluster) stallDelivery() {
	var stalled atomic.Bool
	c.faults.Append = func(ctx context.Context, next store.EventStore, req store.AppendRequest) (store.AppendResult, error) {
		result, err := next.Append(ctx, req)
		if writes("listener", `"delivered":1`)(req) && !stalled.Swap(true) {
			<-ctx.Done()
			return store.AppendResult{}, store.ErrOutcomeUnknown
		}
		return result, err
	}
}

func shoutAndWait(client mcptest.Client, text string) {
	shout(client, text)
	time.Sleep(100 * time.Millisecond)
}

func TestDisplacedReaderGivesBackWhatItDidNotSend(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(_ *testing.T, c *cluster) {
		c.stallDelivery()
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
		c.stallDelivery()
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

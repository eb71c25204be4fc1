package service

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/mcp-streamd/streamd/client"
	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/storage/driver"
	"github.com/mcp-streamd/streamd/internal/testkit/memnet"
	pb "github.com/mcp-streamd/streamd/proto/streamd/v1"
	"github.com/mcp-streamd/streamd/store"
)

// tightDaemon has room for one large event in each direction.
type tightDaemon struct {
	memory *budget.Budget
	client *client.Client
	raw    pb.EventStoreServiceClient // on a connection of its own
	large  store.AppendRequest
}

// numbered gives each connection an address of its own.
type numbered struct {
	net.Listener
	count int
}

type addressed struct {
	net.Conn
	addr net.Addr
}

func (c addressed) RemoteAddr() net.Addr { return c.addr }

func (l *numbered) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.count++
	return addressed{conn, &net.TCPAddr{Port: l.count}}, err
}

func startTight(t *testing.T) tightDaemon {
	d := tightDaemon{memory: budget.New(6 << 20), large: store.AppendRequest{Key: store.Key{Session: "s"}, Events: [][]byte{bytes.Repeat([]byte("x"), 2<<20)}}}
	network := new(memnet.Network)
	lis, served, cfg := network.Listen(), make(chan error), Config{Store: newStore(t), Memory: d.memory, Logger: slog.New(slog.DiscardHandler)}
	go func() { served <- Serve(t.Context(), &numbered{Listener: lis}, cfg) }()
	dialer := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return network.Dial(ctx, "tcp", lis.Addr().String())
	})
	conn, err := grpc.NewClient("passthrough:daemon", dialer, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	must(t, err)
	d.raw = pb.NewEventStoreServiceClient(conn)
	d.client, err = client.Dial(lis.Addr().String(), client.WithDialOptions(dialer))
	must(t, err)
	t.Cleanup(func() {
		must(t, errors.Join(conn.Close(), d.client.Close(), <-served))
		for _, lane := range d.memory.Usage() {
			if lane.Held != 0 {
				t.Errorf("room was not given back: %+v", lane)
			}
		}
	})
	return d
}

// This also fails if an upgrade of gRPC takes away the methods that receive relies on.
func TestBusyDaemonRefusesLargeAppendsAndTheClientWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, began := startTight(t), time.Now()
		hold, err := budget.Requests.Take(d.memory.For(t.Context(), "another"), store.MaxEventBytes)
		must(t, err)
		stored := make(chan error)
		go func() { stored <- errorOf(d.client.Append(t.Context(), d.large)) }()
		synctest.Wait()

		must(t, errorOf(d.client.Append(t.Context(), store.AppendRequest{Key: store.Key{Session: "small"}, Events: [][]byte{{1}}})))
		if waited := time.Since(began); waited > 0 {
			t.Errorf("a small append waited %s", waited)
		}
		_, err = d.raw.Append(t.Context(), &pb.AppendRequest{Session: "s", Events: d.large.Events})
		if status.Code(err) != codes.Unavailable || time.Since(began) != budget.Wait {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
		time.Sleep(2 * budget.Wait)
		hold.Release()
		must(t, <-stored)
		if info, err := d.client.Stat(t.Context(), d.large.Key); err != nil || info.Next != 1 {
			t.Errorf("%d events are stored: %v", info.Next, err)
		}
	})
}

func TestNothingLargeIsReadOutsideTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, large := startTight(t), strings.Repeat("x", 1<<20)
		_, err := d.raw.Append(t.Context(), &pb.AppendRequest{Session: "s", Events: d.large.Events}, grpc.UseCompressor(gzip.Name))
		if status.Code(err) != codes.Unimplemented {
			t.Errorf("a compressed append got %v", err)
		}
		replay, err := d.raw.After(t.Context(), &pb.AfterRequest{Session: large})
		must(t, err)
		if err := errorOf(replay.Recv()); !strings.Contains(err.Error(), "larger than max") {
			t.Errorf("a large request for a replay got %.200v", err)
		}
		if errorOf(d.raw.Usage(metadata.AppendToOutgoingContext(t.Context(), "padding", large), &pb.UsageRequest{})) == nil {
			t.Error("large metadata was taken")
		}
	})
}

func TestClientThatReadsNoPageMakesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startTight(t)
		must(t, errorOf(d.client.Append(t.Context(), d.large)))
		must(t, errorOf(d.raw.After(t.Context(), &pb.AfterRequest{Session: "s"})))
		synctest.Wait()

		began, events := time.Now(), 0
		for event, err := range d.client.After(t.Context(), d.large.Key, -1, store.AfterOptions{}) {
			must(t, err)
			if bytes.Equal(event.Data, d.large.Events[0]) {
				events++
			}
		}
		if events != 1 || time.Since(began) != budget.Patience {
			t.Errorf("%d exact events came after %s", events, time.Since(began))
		}
	})
}

// Each waiting call has a window's worth of its message in the daemon.
func TestOnlySoManyAppendsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls, mayWait = 8, 3
		d := startTight(t)
		hold, err := budget.Requests.Take(d.memory.For(t.Context(), "another"), store.MaxEventBytes)
		must(t, err)
		defer hold.Release()
		answers, stored := make(chan error, calls), make(chan error, 1)
		for range calls {
			go func() {
				answers <- errorOf(d.raw.Append(t.Context(), &pb.AppendRequest{Session: "s", Events: d.large.Events}))
			}()
		}
		synctest.Wait()
		// A call on another connection takes the place of one of them.
		go func() { stored <- errorOf(d.client.Append(t.Context(), d.large)) }()
		synctest.Wait()
		if refused := len(answers); refused != calls-mayWait+1 {
			t.Errorf("%d calls were refused at once", refused)
		}
		for len(answers) > 0 {
			if err := <-answers; status.Code(err) != codes.Unavailable {
				t.Errorf("got %v", err)
			}
		}
		hold.Release()
		must(t, <-stored)
	})
}

func TestPageOfTinyEventsTakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, req := startTight(t), store.AppendRequest{Key: store.Key{Session: "s"}, Events: slices.Repeat([][]byte{{1}}, store.MaxBatchEvents)}
		for range 20_000 / store.MaxBatchEvents {
			must(t, errorOf(d.client.Append(t.Context(), req)))
		}
		must(t, errorOf(d.raw.After(t.Context(), &pb.AfterRequest{Session: "s"})))
		synctest.Wait()
		if lane := d.memory.Usage()[budget.Messages]; lane.Held < driver.PageEvents*int(unsafe.Sizeof(store.Event{})) {
			t.Errorf("a stalled replay holds %d bytes", lane.Held)
		}
	})
}

// Each message that gRPC has queued takes kilobytes, however small it is.
func TestStalledFollowerHasNoQueueOfMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const events, size, fitInWindow = 200, 1 << 10, 64
		d, req := startTight(t), store.AppendRequest{Key: store.Key{Session: "s"}, Events: [][]byte{make([]byte, size)}}
		must(t, errorOf(d.client.Append(t.Context(), req)))
		follower, err := d.raw.After(t.Context(), &pb.AfterRequest{Session: "s", Follow: true})
		must(t, err)
		for range events - 1 {
			synctest.Wait()
			must(t, errorOf(d.client.Append(t.Context(), req)))
		}
		messages := 0
		for got := 0; got < events; messages++ {
			page, err := follower.Recv()
			must(t, err)
			got += len(page.GetEvents())
		}
		if messages > fitInWindow+4 {
			t.Errorf("%d messages were sent or queued", messages)
		}
	})
}

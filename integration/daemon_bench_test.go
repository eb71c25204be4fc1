package integration

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/mcp-streamd/streamd/proto/streamd/v1"
	"github.com/mcp-streamd/streamd/store"
)

const benchWriters = 512

// benchAppends shares n appends among the writers and returns their rate.
func benchAppends(b *testing.B, n int64, put func(writer int, i int64) error) float64 {
	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for w := range benchWriters {
		wg.Go(func() {
			for i := next.Add(1); i <= n; i = next.Add(1) {
				if err := put(w, i); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	return float64(n) / time.Since(start).Seconds()
}

// BenchmarkDurableAgainstUnary compares the client on bbolt with unary appends
// to a memory store, 256 B each.
func BenchmarkDurableAgainstUnary(b *testing.B) {
	events := [][]byte{make([]byte, 256)}
	durable := dial(b, streamd.Start(b, "serve").Addr)
	unary := pb.NewEventStoreServiceClient(rawConn(b, streamd.Start(b, "serve", "--store", "memory:").Addr))
	var durableRate, unaryRate float64
	for b.Loop() {
		durableRate += benchAppends(b, 200_000, func(w int, _ int64) error {
			_, err := durable.Append(b.Context(), store.AppendRequest{Key: store.Key{Session: strconv.Itoa(w)}, Events: events})
			return err
		})
		unaryRate += benchAppends(b, 50_000, func(w int, _ int64) error {
			_, err := unary.Append(b.Context(), &pb.AppendRequest{Session: strconv.Itoa(w), Events: events})
			return err
		})
	}
	b.ReportMetric(durableRate/float64(b.N), "bbolt/s")
	b.ReportMetric(unaryRate/float64(b.N), "unary/s")
	b.ReportMetric(durableRate/unaryRate, "ratio")
}

// BenchmarkStartWithAMillionEvents uses MCP's shape, three events to a stream,
// which costs the most memory per event.
func BenchmarkStartWithAMillionEvents(b *testing.B) {
	daemon := streamd.Start(b, "serve", "--admin-listen", "127.0.0.1:0", "--pprof")
	c, event := dial(b, daemon.Addr), make([]byte, 256)
	benchAppends(b, 333_334, func(w int, i int64) error {
		key := store.Key{Session: fmt.Sprintf("%026d", w), Stream: fmt.Sprintf("%026d", i)}
		_, err := c.Append(b.Context(), store.AppendRequest{Key: key, Events: [][]byte{event, event, event}})
		return err
	})
	for b.Loop() {
		daemon.Restart()
	}
	b.ReportMetric(float64(liveHeap(b, daemon))/(1<<20), "heap-MiB")
}

//go:build linux

package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

// patience is how long anything may take once no fault is in force. It is four
// times the slowest recovery, which is gRPC's keep-alive finding a silent connection.
const patience = time.Minute

var (
	duration = flag.Duration("duration", 0, "how long each test runs; without it, none does")
	seed     = flag.Uint64("seed", rand.Uint64N(1e9), "decides the faults and the workloads' choices")
	binary   = flag.String("streamd", "../../bin/streamd", "the binary to test")
	evidence = flag.String("evidence", os.TempDir(), "where a failed test leaves its logs and histories")
)

// run is one test's record.
type run struct {
	*ledger.Ledger

	t      *testing.T
	random *rand.Rand
	dir    string // for evidence
}

func skipUnlessAsked(t *testing.T) {
	t.Helper()
	if *duration == 0 {
		t.Skip("run by `make faults`")
	}
	t.Parallel()
}

// begin returns a run that reports when the test ends, and fails it on any violation.
func begin(t *testing.T) *run {
	t.Helper()
	skipUnlessAsked(t)
	must(t, os.MkdirAll(*evidence, 0o700))
	dir, err := os.MkdirTemp(*evidence, strings.ReplaceAll(t.Name(), "/", "-")+"-")
	must(t, err)
	var name [32]byte
	copy(name[:], fmt.Sprint(*seed, t.Name()))
	r := &run{Ledger: ledger.New(patience), t: t, random: rand.New(rand.NewChaCha8(name)), dir: dir}
	began := time.Now()
	t.Cleanup(func() {
		violations := r.Violations()
		for _, v := range violations[:min(len(violations), 10)] {
			t.Error(v)
		}
		fmt.Printf("\n%s, seed %d, %s\n%s\n", t.Name(), *seed, time.Since(began).Round(time.Second), r.Ledger)
		if t.Failed() {
			t.Logf("logs and histories are in %s; run it again with SEED=%d DURATION=%s", dir, *seed, *duration)
		} else {
			must(t, os.RemoveAll(dir))
		}
	})
	return r
}

// atLeast keeps a run that did next to nothing from passing.
func (r *run) atLeast(want int64, what string) {
	r.t.Helper()
	if got := r.Count(what); got < want {
		r.t.Errorf("too little traffic: %d of %q, want at least %d", got, what, want)
	}
}

// logFile returns a file of evidence that is closed when the test ends.
func (r *run) logFile(name string) *os.File {
	f, err := os.Create(filepath.Join(r.dir, strings.ReplaceAll(name, " ", "-")+".log"))
	must(r.t, err)
	r.t.Cleanup(func() { _ = f.Close() })
	return f
}

type workload interface {
	Run(ctx, stop context.Context)
}

// during runs the workloads for as long as f takes, and waits for their last checks.
func (r *run) during(f func(), workloads ...workload) {
	ctx, abort := context.WithCancel(r.t.Context())
	stop, finish := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer abort() // f may have failed the test with a fault in force
	for _, w := range workloads {
		running.Go(func() { w.Run(ctx, stop) })
	}
	defer finish()
	f()
	finish()
	running.Wait()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

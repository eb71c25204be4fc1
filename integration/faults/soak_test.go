//go:build linux

package faults

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/mcpcheck"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/testkit/testproc"
	"github.com/mcp-streamd/streamd/store"
)

var sessions = flag.Int64("sessions", 20000, "how many MCP sessions each deployment gets in TestSoak")

const (
	soakRounds = 6
	soakLife   = 15 * time.Second // of events, streams and sessions
)

// allowance is how much each measure may grow in the second half of the soak. It
// covers what pools of connections, workers and memtables happen to hold.
var allowance = map[string]float64{
	"heap": 512 << 10, "goroutines": 40, "descriptors": 8,
	"Redis keys": 50, "Redis memory": 512 << 10,
	"file bytes on disk": 2 << 20,  // the zeros that are written ahead
	"file size":          16 << 20, // bbolt's step
	"bytes at rest":      4 << 10,
	"bytes under load":   math.Inf(1), // shown because the file's size follows the most that it has held
}

// TestSoak makes sessions in rounds, and leaves half of them to expire. It
// measures at rest after each round: what is left once all has expired is a leak
// or a cache. The rate is fixed, since files and pools keep the size of the busiest moment.
func TestSoak(t *testing.T) {
	skipUnlessAsked(t)
	for _, name := range []string{"bbolt", "redis"} {
		t.Run(name, func(t *testing.T) {
			life := soakLife.String()
			d := deploy(beginOn(t, name), "--event-ttl", life, "--stream-ttl", life, "--session-ttl", life)
			d.calm, d.redisQuery = true, "?sweep-interval=1s"
			d.dataDir = memoryDir(t)
			backends[name](d)
			w := d.mcpWorkload("--linger", "1s")
			w.Sessions, w.Tasks, w.Keys, w.Abandon, w.Retention = 40, 2, 4, true, soakLife
			w.Pace = time.Second
			w.Steps, w.Pause, w.Listening, w.Chatter = 1, 0, 0.25, 200*time.Millisecond

			measures, events := map[string]series{}, d.dial(d.daemons[0].addr)
			weigh := func(what string) {
				bytes, err := events.Usage(t.Context(), "")
				must(t, err)
				measures[what] = append(measures[what], float64(bytes))
			}
			for round := int64(1); round <= soakRounds && len(d.Violations()) == 0; round++ {
				w.Seed++
				d.during(func() { d.awaitSessions(*sessions * round / soakRounds) }, w)
				weigh("store: bytes under load")
				d.awaitRest(events)
				weigh("store: bytes at rest")
				for what, value := range d.sample(round) {
					measures[what] = append(measures[what], value)
				}
			}

			table := "at rest after each round"
			for _, what := range slices.Sorted(maps.Keys(measures)) {
				table += fmt.Sprintf("\n%-28s%10.0f", what, measures[what])
				if _, kind, _ := strings.Cut(what, ": "); measures[what].growth() > allowance[kind] {
					t.Errorf("%s grew by %.0f in the second half", what, measures[what].growth())
				}
			}
			t.Log(table)
			d.atLeast(*sessions, mcpcheck.Sessions)
			d.atLeast(*sessions*mcpcheck.CallsPerSession, mcpcheck.Results)
		})
	}
}

// memoryDir saves a soak the time of its syncs.
func memoryDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "streamd-soak") //nolint:usetesting // t.TempDir is on a disk
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

// awaitSessions waits until there have been so many sessions and their calls' results.
func (d *deployment) awaitSessions(n int64) {
	for len(d.Violations()) == 0 && (d.Count(mcpcheck.Sessions) < n || d.Count(mcpcheck.Results) < n*mcpcheck.CallsPerSession) {
		time.Sleep(50 * time.Millisecond)
	}
}

// awaitRest waits until all that follows the load has expired, and only the replicas' own sessions are left.
func (d *deployment) awaitRest(events store.EventStore) {
	isRest := func() bool {
		for info, err := range store.Sessions(d.t.Context(), events, store.Scope{}) {
			must(d.t, err)
			if info.Key.Session != schema.LeaseSession && info.Key.Session != schema.SecretSession {
				return false
			}
		}
		return true
	}
	time.Sleep(soakLife) // no sooner can it be
	testproc.Eventually(d.t, "the sessions to expire", func() bool { time.Sleep(time.Second); return isRest() })
	time.Sleep(soakLife / 2) // for the sweeps, and for bbolt to write their deletions, which takes it five seconds
}

// sample measures the store and each process, and keeps the heap profiles, even of a run that passes.
func (d *deployment) sample(round int64) map[string]float64 {
	sample := map[string]float64{}
	for what, value := range d.sizes() {
		sample["store: "+what] = value
	}
	for _, p := range slices.Concat(d.daemons, d.proxies) {
		// The heap is read straight after a second collection: what lies idle in a
		// sync.Pool survives one, and serving a profile or the metrics makes garbage.
		profile := fmt.Sprintf("heap-%s-%s-%d.pprof", filepath.Base(d.t.Name()), strings.ReplaceAll(p.name, " ", "-"), round)
		must(d.t, os.WriteFile(filepath.Join(*evidence, profile), []byte(p.get("/debug/pprof/heap?gc=1")), 0o600))
		sample[p.name+": heap"] = d.number(p.get("/debug/pprof/heap?gc=1&debug=1"), "# HeapAlloc = ")
		metrics := p.get("/metrics")
		sample[p.name+": goroutines"] = d.number(metrics, "go_goroutines ")
		sample[p.name+": descriptors"] = d.number(metrics, "process_open_fds ")
	}
	return sample
}

// number returns the rest of the line that starts with label.
func (r *run) number(text, label string) float64 {
	_, rest, _ := strings.Cut(text, "\n"+label)
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	if err != nil {
		r.t.Fatalf("read %q: %v", label, err)
	}
	return value
}

func (p *process) get(path string) string {
	resp, err := http.Get("http://" + p.admin + path)
	must(p.r.t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	must(p.r.t, err)
	return string(body)
}

// series is a measure after each round.
type series []float64

// growth is how far the last two rounds both are above the two that ended the first half.
func (s series) growth() float64 {
	if len(s) < soakRounds {
		return 0 // a violation has ended the run, and failed it
	}
	return slices.Min(s[soakRounds-2:]) - slices.Max(s[soakRounds/2-2:soakRounds/2])
}

func TestGrowthIsCaught(t *testing.T) {
	leak, cache := series{10, 11, 12, 13, 14, 15}, series{1, 5, 9, 9, 30, 9}
	if leak.growth() != 2 || cache.growth() != 0 {
		t.Errorf("a leak grows by %v, and a cache that fills early by %v", leak.growth(), cache.growth())
	}
}

//go:build linux

package faults

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/callcheck"
	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/integration/faults/storecheck"
	"github.com/mcp-streamd/streamd/store"
)

const (
	soakSamples = 80
	churnPeriod = 50 * time.Millisecond
	churned     = "store: short sessions"
)

// A measure is flat if it has grown by no more than a tenth and its noise.
var noise = map[string]float64{
	"heap": 512 << 10, "goroutines": 15, "descriptors": 8,
	"Redis keys": 50, "Redis memory": 512 << 10,
	"file bytes on disk": 2 << 20,  // the zeros that are written ahead
	"file size":          16 << 20, // bbolt's step
}

// TestSoak churns sessions at a steady rate, half of them never closed, under
// lifetimes that pass many times in the run.
func TestSoak(t *testing.T) {
	skipUnlessAsked(t)
	for _, name := range []string{"bbolt", "redis"} {
		t.Run(name, func(t *testing.T) {
			life := max(*duration/30, 20*time.Second)
			d := deploy(begin(t), "--event-ttl", life.String(), "--stream-ttl", life.String(), "--session-ttl", life.String())
			d.redisQuery = "?sweep-interval=5s"
			backends[name](d)
			events, calls := d.storeWorkload(), d.callWorkload("--linger", "5s")
			// Light enough that a busy machine keeps to the rate.
			events.Abandon, events.Appends, events.Period, events.Rest, events.Retention = true, 6, 12*time.Second, 0, life
			calls.Abandon, calls.Lanes, calls.Period, calls.Pause = true, 2, 8*time.Second, 2*time.Millisecond

			measures := map[string]*series{}
			d.during(func() {
				log, tick := d.logFile("samples"), time.Tick(*duration/soakSamples)
				for start := time.Now(); time.Since(start) < *duration; <-tick {
					quarter := min(3, 4*time.Since(start) / *duration)
					sample := d.sample()
					_, _ = fmt.Fprintln(log, time.Now().Format(time.TimeOnly), sample)
					for what, value := range sample {
						s := cmp.Or(measures[what], &series{})
						measures[what], s[quarter] = s, append(s[quarter], value)
					}
				}
			}, events, calls, churn{d.run, events.Clients[0]})

			table := fmt.Sprintf("%-32s%42s", "median of", "the second, third and last quarter")
			for _, what := range slices.Sorted(maps.Keys(measures)) {
				q := measures[what].medians()
				table += fmt.Sprintf("\n%-32s%14.0f%14.0f%14.0f", what, q[1], q[2], q[3])
				if _, kind, _ := strings.Cut(what, ": "); measures[what].grows(noise[kind]) {
					t.Errorf("%s grows: %.0f", what, q)
				}
			}
			t.Log("\n" + table)
			// Nine tenths of the planned sessions: a load that fell off could hide growth.
			d.atLeast(int64(*duration/churnPeriod)*9/10, churned)
			d.atLeast(int64(*duration/events.Period), storecheck.Checked)
			d.atLeast(int64(duration.Seconds()), callcheck.Results)
		})
	}
}

// churn adds sessions of one short call, so many that a few bytes kept of each would show.
type churn struct {
	*run

	store store.EventStore
}

func (c churn) Run(ctx, stop context.Context) {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	for n, start := 0, time.Now(); ledger.Sleep(stop, time.Until(start.Add(time.Duration(n)*churnPeriod))); n++ {
		sessions.Go(func() {
			key := store.Key{Session: fmt.Sprint("short-", n)}
			_, err := c.store.Append(ctx, store.AppendRequest{Key: key, Events: [][]byte{nil, make([]byte, 256)}, Seal: true})
			if err == nil && n%2 == 0 {
				err = c.store.CloseSession(ctx, key.SessionKey())
			}
			if err == nil {
				c.Add(churned, 1)
			}
		})
	}
}

func (d *deployment) sample() map[string]float64 {
	sample := map[string]float64{}
	for what, value := range d.sizes() {
		sample["store: "+what] = value
	}
	measures := map[string]string{"go_memstats_heap_alloc_bytes": "heap", "go_goroutines": "goroutines", "process_open_fds": "descriptors"}
	for _, p := range slices.Concat(d.daemons, d.proxies) {
		// Two collections, since what lies idle in a sync.Pool survives one.
		p.get("/debug/pprof/heap?gc=1")
		profile := p.get("/debug/pprof/heap?gc=1")
		must(d.t, os.WriteFile(strings.TrimSuffix(p.log.Name(), ".log")+".heap.pprof", []byte(profile), 0o600))
		want := len(sample) + len(measures)
		for lines := bufio.NewScanner(strings.NewReader(p.get("/metrics"))); lines.Scan(); {
			if metric, text, _ := strings.Cut(lines.Text(), " "); measures[metric] != "" {
				value, err := strconv.ParseFloat(text, 64)
				must(d.t, err)
				sample[p.name+": "+measures[metric]] = value
			}
		}
		if len(sample) != want {
			d.t.Fatalf("%s lacks one of the metrics %v", p.name, measures)
		}
	}
	return sample
}

func (p *process) get(path string) string {
	resp, err := http.Get("http://" + p.admin + path)
	must(p.r.t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	must(p.r.t, err)
	return string(body)
}

// series is a measure's samples in each quarter of the run.
type series [4][]float64

func (s *series) medians() (medians [4]float64) {
	for i, quarter := range s {
		if medians[i] = math.NaN(); len(quarter) > 0 {
			medians[i] = slices.Sorted(slices.Values(quarter))[len(quarter)/2]
		}
	}
	return medians
}

// grows leaves out the first quarter, in which the store fills.
func (s *series) grows(noise float64) bool {
	q := s.medians()
	flat := q[3] <= 1.1*q[1]+noise // and so not if samples are missing
	return !flat
}

func TestGrowthIsCaught(t *testing.T) {
	var leak, plateau series
	for i := range soakSamples {
		quarter, spike := 4*i/soakSamples, float64(i%7/6*500)
		leak[quarter] = append(leak[quarter], 100+float64(i)+spike)
		plateau[quarter] = append(plateau[quarter], 5*float64(min(i, soakSamples/4))+spike)
	}
	if !leak.grows(noise["goroutines"]) || plateau.grows(0) {
		t.Errorf("the medians of a leak are %v, and of a plateau %v", leak.medians(), plateau.medians())
	}
}

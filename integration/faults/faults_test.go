//go:build linux

package faults

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/integration/faults/mcpcheck"
	"github.com/mcp-streamd/streamd/integration/faults/storecheck"
)

var (
	cuts = flag.Int64("cuts", 100, "how many power cuts each backend gets in TestPowerCuts; checkpoints and migration get a quarter as many each")
	only = flag.String("only", "", "apply only the faults whose names match this regular expression")
	on   = flag.String("on", "", "use only the deployments whose names contain this")
)

// hasty makes the proxies' timeouts short enough for the faults to outlast them.
var hasty = []string{"--commit-after", "100ms", "--store-hold", "2s", "--replica-timeout", "1s", "--grace", "1s", "--linger", "10s"}

func TestFaults(t *testing.T) {
	skipUnlessAsked(t)
	for name, start := range backends {
		t.Run(name, func(t *testing.T) {
			d := deploy(beginOn(t, name))
			if name == "bbolt" || name == "redis" {
				d.tryDisk()
			}
			start(d)
			var others []workload
			if len(d.daemons) > 0 {
				others = append(others, d.storeWorkload())
			}
			calls := d.mcpWorkload(hasty...)
			d.keepOnly(*only)
			faults := d.endure(calls, others...)
			if len(others) > 0 {
				d.atLeast(50*faults, storecheck.AckedEvents)
				d.atLeast(max(1, 100*d.Count(storecheck.Undecided)), storecheck.Checked)
			}
		})
	}
	// With the store and the servers spared, a call that can be taken over must be.
	t.Run("proxies", func(t *testing.T) {
		d := deploy(beginOn(t, "proxies"))
		d.calm = true
		d.startRedis("no")
		calls := d.mcpWorkload(hasty...)
		calls.Sessions, calls.OnlyProxiesFail = 4, true
		d.keepOnly("to a proxy")
		d.keepOnly(*only)
		d.atLeast(d.endure(calls), mcpcheck.Resumable)
	})
}

// endure runs workloads under faults for the run's duration, and returns the number of faults.
func (d *deployment) endure(calls *mcpcheck.Workload, others ...workload) int64 {
	// A slow machine gets more time, and not fewer faults.
	const fewest = 10
	end := time.Now().Add(*duration)
	d.during(func() {
		d.torment(func() bool { return time.Now().Before(end) || d.Count(faultCount) < fewest })
	}, append(others, calls)...)
	d.t.Log(mcpcheck.ErrorShare(d.Ledger))

	faults := d.Count(faultCount)
	d.atLeast(faults/2, mcpcheck.Results)
	d.atLeast(faults/4, mcpcheck.ResumedResults)
	d.atLeast(1, mcpcheck.SDKResults)
	d.atLeast(faults, mcpcheck.Heard)
	d.atLeast(faults/4, mcpcheck.TaskEnds+"completed")
	d.atLeast(faults/40, mcpcheck.TaskAnswers)
	d.atLeast(faults/4, mcpcheck.KeyedResults)
	return faults
}

// beginOn is begin for a deployment that may not have been asked for.
func beginOn(t *testing.T, deployment string) *run {
	t.Helper()
	if !strings.Contains(deployment, *on) {
		t.SkipNow()
	}
	return begin(t)
}

// tryDisk puts the store on a disk of its own, if one can be mounted.
func (d *deployment) tryDisk() {
	disk, err := newDisk(d.t)
	if err != nil {
		d.t.Logf("no power cuts and no full disk, which need root and a loop device: %v", err)
		return
	}
	d.disk, d.dataDir = disk, disk.dir
}

// cutPower runs the store's workload through nothing but power cuts.
func cutPower(d *deployment, start func(*deployment), count int64) {
	start(d)
	events := d.storeWorkload()
	d.keepOnly(powerCut)
	d.during(func() { d.torment(func() bool { return d.Count(faultCount) < count }) }, events)
}

func TestPowerCuts(t *testing.T) {
	skipUnlessAsked(t)
	for _, name := range []string{"bbolt", "redis"} {
		t.Run(name, func(t *testing.T) {
			d := deploy(beginOn(t, name))
			if d.tryDisk(); d.disk == nil {
				t.FailNow()
			}
			cutPower(d, backends[name], *cuts)
			d.atLeast(50**cuts, storecheck.AckedEvents)
		})
	}
}

// SIGKILL alone would not catch this store, so the cut does discard unsynced writes.
func TestPowerCutCatchesAStoreThatSkipsTheSync(t *testing.T) {
	r := begin(t)
	// The violations that are wanted go into a ledger of their own.
	expected := *r
	expected.Ledger = ledger.New(10 * time.Second)
	d := deploy(&expected)
	if d.tryDisk(); d.disk == nil {
		t.SkipNow()
	}
	cutPower(d, func(d *deployment) { d.startRedis("no") }, 20)
	if !d.Broke(ledger.Durable) {
		t.Errorf("Redis with appendfsync no lost nothing:\n%s", d.Ledger)
	}
	r.Add("violations found, as they should be", len(d.Violations()))
}

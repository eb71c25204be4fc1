// Package callcheck has MCP clients call a tool through proxies, hang up and
// resume on any of them, and checks what they receive.
package callcheck

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

// What a workload counts in its ledger, among other things.
const (
	Results        = "mcp: calls that ended with their result"
	Errors         = "mcp: calls that ended with an error"
	Resumes        = "mcp: resumes"
	ResumedResults = "mcp: results that came on a resume"
	Deleted        = "mcp: sessions deleted"
	SDKResults     = "mcp: Go SDK client's calls that ended with their result"
)

const (
	revision  = "2025-11-25"
	callers   = 3 // at once on a session
	callsEach = 4
)

// Workload is the settings of a run.
type Workload struct {
	Seed    uint64
	Ledger  *ledger.Ledger
	Proxies []string // addresses; each request goes to any of them
	Lanes   int      // sessions at a time, besides the one of the Go SDK's client

	// Pause is the mean time between a tool's messages.
	Pause time.Duration

	// Period, unless zero, is the time from one of a lane's sessions to its next.
	Period time.Duration

	// Abandon leaves half of the sessions to expire instead of deleting them.
	Abandon bool
}

// Run starts sessions until stop ends, and returns when their calls have ended or ctx has.
func (w *Workload) Run(ctx, stop context.Context) {
	transport := &http.Transport{MaxIdleConnsPerHost: 16}
	defer transport.CloseIdleConnections()
	var lanes sync.WaitGroup
	for lane := range w.Lanes + 1 {
		lanes.Go(func() {
			random := rand.New(rand.NewPCG(w.Seed, ^uint64(lane)))
			for n, start := 1, time.Now(); ctx.Err() == nil && stop.Err() == nil; n++ {
				s := &session{
					w: w, name: fmt.Sprintf("session-%d-%d", lane, n), random: rand.New(rand.NewPCG(random.Uint64(), 0)),
					http: &http.Client{Transport: &balancer{transport: transport, addrs: w.Proxies, random: rand.New(rand.NewPCG(random.Uint64(), 0))}},
				}
				if lane == w.Lanes {
					s.runOfficial(ctx, stop)
				} else {
					s.run(ctx, stop)
				}
				ledger.Sleep(stop, time.Until(start.Add(time.Duration(n)*w.Period)))
			}
		})
	}
	lanes.Wait()
}

func (w *Workload) job(random *rand.Rand, name string) job {
	j := job{Call: name, Steps: random.IntN(30), Pause: time.Duration(random.Float64() * 2 * float64(w.Pause))}
	if random.IntN(10) == 0 {
		j.Quiet = 20 * w.Pause
	}
	return j
}

// balancer is a load balancer with no affinity.
type balancer struct {
	transport http.RoundTripper
	addrs     []string

	mu     sync.Mutex
	random *rand.Rand
}

// endpoint is what clients are given; the balancer puts in a proxy's address.
const endpoint = "http://127.0.0.1/mcp"

func (b *balancer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Port() == "" {
		req = req.Clone(req.Context())
		b.mu.Lock()
		req.URL.Host = b.addrs[b.random.IntN(len(b.addrs))]
		b.mu.Unlock()
	}
	return b.transport.RoundTrip(req)
}

// Package mcpcheck has MCP clients work through proxies, hang up and come back
// to any of them, and checks what they receive.
//
// Calls, the standalone stream, tasks and keys have a file each, with the client's
// side and its checker. The servers count their tools' runs.
package mcpcheck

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
	Sessions       = "sessions: opened"
	Deleted        = "sessions: deleted"
	Results        = "calls: ended with their result"
	Errors         = "calls: ended with an error"
	Resumes        = "calls: resumes"
	ResumedResults = "calls: results that came on a resume"
	SDKResults     = "calls of the Go SDK's client: ended with their result"
	Heard          = "standalone: messages received"
	Gaps           = "standalone: gaps announced"
	TaskEnds       = "tasks: ended as "
	Reruns         = "reruns: of the tool "
	KeyedResults   = "keys: repeats that got the result"
	KeysWithResult = "keys: calls with a result"
	TaskAnswers    = "tasks: answered"
)

// Workload is the settings of a run.
type Workload struct {
	Seed    uint64
	Ledger  *ledger.Ledger
	Servers *Servers
	Proxies []string // addresses; each request goes to any of them

	// How many of each go on at a time. A task is silent for TaskTime, which must outlast the proxies' wait.
	Sessions, SDKSessions, Tasks, Keys int
	TaskTime                           time.Duration

	// Hesitation is how long some tasks go unanswered. It should outlast the proxies' patience with a dead replica.
	Hesitation time.Duration

	// Pace, unless zero, is the least time from the start of one piece of a lane's work to that of the next.
	Pace time.Duration

	// Steps is the most progress that a tool reports, and Pause the mean time between its messages.
	Steps int
	Pause time.Duration

	// Dawdle is the longest that a client waits before it resumes or polls.
	Dawdle time.Duration

	// Listening is the share of sessions that open a standalone stream, and
	// Chatter the time between the server's messages on it.
	Listening float64
	Chatter   time.Duration

	// OnlyProxiesFail says that nothing excuses an error in a call that could be taken over.
	OnlyProxiesFail bool

	// Retention, unless zero, is the store's shortest lifetime. Work that a slow
	// machine has stretched beyond it may find that its session or task has expired.
	Retention time.Duration

	// Abandon leaves half of the sessions to expire instead of deleting them.
	Abandon bool
}

// actor is what each client of a workload starts from.
type actor struct {
	client

	w      *Workload
	name   string // which no other has
	random *rand.Rand
	began  time.Time // when its lane started this piece of work
}

// Run starts work until stop ends, and returns when that work has ended or ctx has.
func (w *Workload) Run(ctx, stop context.Context) {
	transport := &http.Transport{MaxIdleConnsPerHost: 256}
	defer transport.CloseIdleConnections()
	seeds := rand.New(rand.NewPCG(w.Seed, 0))
	var running sync.WaitGroup
	defer running.Wait()
	start := func(lanes int, kind string, run func(a actor, ctx, stop context.Context)) {
		for lane := range lanes {
			random := fork(seeds)
			running.Go(func() {
				ledger.Sleep(stop, w.Pace*time.Duration(lane)/time.Duration(lanes))
				for ctx.Err() == nil && stop.Err() == nil {
					a := actor{w: w, name: fmt.Sprintf("%s-%016x", kind, random.Uint64()), random: fork(random), began: time.Now()}
					a.http = &http.Client{Transport: &balancer{transport: transport, addrs: w.Proxies, random: fork(random)}}
					run(a, ctx, stop)
					ledger.Sleep(stop, w.Pace-time.Since(a.began))
				}
			})
		}
	}
	start(w.Sessions, "session", actor.runSession)
	start(w.SDKSessions, "sdk", actor.runOfficial)
	start(w.Tasks, "task", actor.runTasks)
	start(w.Keys, "key", actor.runKeys)
}

// child returns an actor with the same client, for another goroutine or a part of the work.
func (a actor) child(name any) actor {
	a.name, a.random = fmt.Sprint(a.name, "/", name), fork(a.random)
	return a
}

// fork gives a goroutine choices that do not depend on how it is scheduled.
func fork(random *rand.Rand) *rand.Rand {
	return rand.New(rand.NewPCG(random.Uint64(), random.Uint64()))
}

// outlasts reports whether the actor's work has taken that share of the store's retention.
func (a actor) outlasts(share float64) bool {
	return a.w.Retention != 0 && time.Since(a.began).Seconds() >= share*a.w.Retention.Seconds()
}

func (a actor) oneIn(n int) bool { return a.random.IntN(n) == 0 }

// dawdle waits a moment, and reports false if ctx ended first.
func (a actor) dawdle(ctx context.Context) bool {
	return ledger.Sleep(ctx, time.Duration(a.random.Int64N(int64(a.w.Dawdle))))
}

// backOff keeps a client that has been refused from spinning.
func backOff(ctx context.Context) { ledger.Sleep(ctx, 100*time.Millisecond) }

// newJob returns a job with the actor's name.
func (a actor) newJob() job {
	j := job{Name: a.name, Steps: a.random.IntN(a.w.Steps + 1), Pause: time.Duration(a.random.Float64() * 2 * float64(a.w.Pause))}
	j.Tool = []string{plainTool, plainTool, readOnlyTool, NamedTool}[a.random.IntN(4)]
	if a.oneIn(10) {
		j.Quiet = 20 * a.w.Pause
	}
	return j
}

// check is what the checkers share: an actor whose work is over at its first violation.
type check struct {
	actor

	log  transcript
	over bool
}

func (c *check) String() string { return c.name + " has not ended" + c.log.String() }

func (c *check) violate(p ledger.Promise, what string) {
	c.over = true
	if p == ledger.Durable && c.outlasts(1) {
		c.count("work that outlasted retention, not checked")
		return
	}
	c.w.Ledger.Violate(p, "%s %s:%s", c.name, what, &c.log)
}

func (c *check) count(what string) { c.w.Ledger.Add(what, 1) }

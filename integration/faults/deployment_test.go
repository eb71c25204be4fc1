//go:build linux

package faults

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mcp-streamd/streamd/client"
	"github.com/mcp-streamd/streamd/integration/faults/mcpcheck"
	"github.com/mcp-streamd/streamd/integration/faults/storecheck"
	"github.com/mcp-streamd/streamd/internal/testkit/tcprelay"
	"github.com/mcp-streamd/streamd/store"
)

// deployment is the processes of one backend, with a relay on each hop:
//
//	store clients ---------------> daemons -> store
//	MCP clients -> two proxies --> the daemon, or Redis
//	                    `--------> two MCP servers
//
// Each part adds the faults that it can suffer as it is started.
type deployment struct {
	nemesis

	flags      []string // for every daemon and proxy
	redisQuery string
	calm       bool // its network and its clock are to have no faults
	dataDir    string
	disk       *disk // under dataDir, or nil for an ordinary directory
	daemons    []*process
	proxies    []*process
	proxyURL   func() string // a store URL for one more proxy

	// sizes are the store's own measures, by name.
	sizes func() map[string]float64
}

func deploy(r *run, flags ...string) *deployment {
	// A short timeout, so that daemons give up within the longer faults.
	return &deployment{nemesis: nemesis{run: r}, flags: flags, dataDir: r.t.TempDir(), redisQuery: "?timeout=3s"}
}

// link returns the address of a new relay to target. On a hop to the store,
// whose clients have keep-alives, a connection may also just fall silent.
func (d *deployment) link(hop, target string, toStore bool) string {
	if d.calm {
		return target
	}
	r := tcprelay.StartAt(d.t, d.freeAddr(), target)
	add := func(name string, slow bool, inject, heal func()) {
		d.faults = append(d.faults, fault{
			name: name, target: hop + " at " + r.Addr(), slow: slow,
			inject: func() func() { inject(); return heal },
		})
	}
	add("reset", false, r.Cut, func() {})
	add("refused connections", false, r.Refuse, r.Accept)
	add("lost requests", false, r.DropRequests, r.Cut)
	add("lost replies", false, r.DropReplies, r.Cut)
	add("delay", false, func() { r.Delay(d.between(5*time.Millisecond, 150*time.Millisecond)) }, func() { r.Delay(0) })
	if toStore {
		add("lost requests, with no reset", true, r.DropRequests, r.Mend)
		add("lost replies, with no reset", true, r.DropReplies, r.Mend)
	}
	return r.Addr()
}

// supervise starts a daemon or a proxy.
func (d *deployment) supervise(name, target string, tier tier, args ...string) *process {
	p := d.process(name, slices.Concat(args, d.flags)...).start()
	role, _, _ := strings.Cut(name, " ")
	restart := func() { p.reap(); p.start() }
	if tier == proxyTier && len(d.daemons) == 0 {
		// It cannot start while the other proxy has the file and is paused.
		restart = func() { p.reap(); p.launch(); d.afterBout = append(d.afterBout, func() { p.start() }) }
	}
	for _, f := range []struct {
		name   string
		signal syscall.Signal
		heal   func()
	}{
		{"SIGKILL", syscall.SIGKILL, restart},
		{"SIGTERM", syscall.SIGTERM, restart},
		{"SIGSTOP", syscall.SIGSTOP, func() { p.signal(syscall.SIGCONT) }},
	} {
		d.faults = append(d.faults, fault{
			name: f.name + " to a " + role, target: target, tier: tier,
			inject: func() func() { p.signal(f.signal); return f.heal },
		})
	}
	return p
}

func (d *deployment) addDaemon(name, target, url string) *process {
	p := d.supervise(name, target, daemonTier, "serve", "--store", url)
	d.daemons = append(d.daemons, p)
	return p
}

func (r *run) dial(addrs ...string) *client.Client {
	c, err := client.Dial(strings.Join(addrs, ","))
	must(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

// storeWorkload has two clients, each of which uses every daemon.
func (d *deployment) storeWorkload() *storecheck.Workload {
	var addrs []string
	for _, p := range d.daemons {
		addrs = append(addrs, d.link("client to daemon", p.addr, true))
	}
	return &storecheck.Workload{
		Seed: d.random.Uint64(), Ledger: d.Ledger, Clients: []store.EventStore{d.dial(addrs...), d.dial(addrs...)},
		Lanes: 6, Appends: 12, Pause: 8 * time.Millisecond, Rest: 3 * time.Second, Dir: d.dir,
	}
}

// mcpWorkload starts the MCP servers and the proxies.
func (d *deployment) mcpWorkload(flags ...string) *mcpcheck.Workload {
	args, servers := append([]string{"proxy", "--task-after", "100ms", "--idempotency", "--rerun-safe", "--rerun-tool", mcpcheck.NamedTool}, flags...), &mcpcheck.Servers{Ledger: d.Ledger}
	for i := range 2 {
		server := servers.New(i == 1)
		web := httptest.NewServer(server)
		d.t.Cleanup(func() { server.Restart(); web.CloseClientConnections(); web.Close() })
		args = append(args, "--upstream", "http://"+d.link("proxy to server", web.Listener.Addr().String(), false)+"/mcp")
		d.faults = append(d.faults, fault{name: "restart of an MCP server", target: fmt.Sprint("server ", i), inject: func() func() {
			server.Restart()
			web.CloseClientConnections()
			return func() {}
		}})
	}
	w := &mcpcheck.Workload{
		Seed: d.random.Uint64(), Ledger: d.Ledger, Servers: servers,
		Sessions: 2, SDKSessions: 1, Tasks: 1, Keys: 1, TaskTime: 300 * time.Millisecond, Hesitation: 3 * time.Second,
		Dawdle: 50 * time.Millisecond, Steps: 30, Pause: 15 * time.Millisecond, Listening: 1, Chatter: 40 * time.Millisecond,
	}
	for _, name := range []string{"proxy 0", "proxy 1"} {
		p := d.supervise(name, name, proxyTier, append(args, "--store", d.proxyURL())...)
		d.proxies, w.Proxies = append(d.proxies, p), append(w.Proxies, d.link("client to proxy", p.addr, false))
	}
	return w
}

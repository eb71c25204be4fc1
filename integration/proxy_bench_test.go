package integration

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/mcptest"
	"github.com/mcp-streamd/streamd/internal/testproc"
)

// BenchmarkOpenStreams measures the resident memory that an idle stream, with
// a session of its own, adds to a proxy on bbolt. It needs Linux and 11,000 open files.
func BenchmarkOpenStreams(b *testing.B) {
	const streams, budget = 5000, 150 << 10
	for kind, open := range map[string]func(mcptest.Client) *mcptest.Reply{
		"call":       func(c mcptest.Client) *mcptest.Reply { return c.Call("1", "wait", `{}`).Take("1") },
		"standalone": func(c mcptest.Client) *mcptest.Reply { return c.Get("").Take("1") },
	} {
		b.Run(kind, func(b *testing.B) {
			for range b.N {
				finish := make(chan struct{})
				server := startUpstream(b, mcptest.Script(func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
					mcptest.Send(w, mcptest.Progress(1))
					select {
					case <-finish:
						mcptest.Send(w, mcptest.Result("1"))
					case <-r.Context().Done():
					}
				}))
				proxy := streamd.Start(b, "proxy", "--upstream", server, "--linger", "1s", "--admin-listen", "127.0.0.1:0", "--pprof")
				rest, empty := goroutines(b, proxy), resident(b, proxy)

				replies := make([]*mcptest.Reply, streams)
				for i := range replies {
					replies[i] = open(connectTo(b, proxy))
				}
				time.Sleep(time.Second) // the last calls begin to watch the store
				each := (resident(b, proxy) - empty) / streams
				b.ReportMetric(float64(each)/1024, "KiB/stream")
				b.ReportMetric(float64(goroutines(b, proxy)-rest)/streams, "goroutines/stream")
				if each >= budget {
					b.Errorf("a stream costs %d KiB, want under %d", each>>10, budget>>10)
				}

				for _, r := range replies {
					r.Close()
				}
				if kind == "call" {
					close(finish)
				}
				testproc.Eventually(b, "the streams' goroutines to end", func() bool {
					time.Sleep(time.Second)
					return goroutines(b, proxy) <= rest
				})
			}
		})
	}
}

func number(b *testing.B, pattern, text string) int {
	b.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		b.Fatalf("no %s in:\n%.1000s", pattern, text)
	}
	n, err := strconv.Atoi(match[1])
	must(b, err)
	return n
}

func goroutines(b *testing.B, p *testproc.Process) int {
	_, profile := adminGet(b, p, "/debug/pprof/goroutine?debug=1")
	return number(b, `total (\d+)`, profile)
}

func resident(b *testing.B, p *testproc.Process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	must(b, err)
	return number(b, `VmRSS:\s+(\d+) kB`, string(status)) << 10
}

package callcheck

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

const toolName = "count"

// job is the tool's arguments. It is silent for Quiet, reports progress from 1
// to Steps, and returns Call, which no other call has.
type job struct {
	Call  string        `json:"call"`
	Steps int           `json:"steps"`
	Quiet time.Duration `json:"quiet"`
	Pause time.Duration `json:"pause"`
}

// Servers are the instances of an ordinary Go SDK server. They run in the
// harness, so that what they ran is known whatever becomes of them.
type Servers struct {
	Ledger *ledger.Ledger

	ran sync.Map
}

// Server is one instance.
type Server struct {
	all       *Servers
	resumable bool
	current   atomic.Pointer[process]
}

type process struct {
	server  *mcp.Server
	handler http.Handler
}

// New returns an instance. A resumable one keeps its own events, so that a
// proxy can resume it in turn. Restart it once more to release it.
func (s *Servers) New(resumable bool) *Server {
	server := &Server{all: s, resumable: resumable}
	server.Restart()
	return server
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.current.Load().handler.ServeHTTP(w, r)
}

// Restart forgets every session.
func (s *Server) Restart() {
	server := mcp.NewServer(&mcp.Implementation{Name: "faults", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: toolName}, s.all.count)
	opts := &mcp.StreamableHTTPOptions{SessionTimeout: 2 * time.Minute}
	if s.resumable {
		opts.EventStore = mcp.NewMemoryEventStore(nil)
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, opts)
	if old := s.current.Swap(&process{server, handler}); old != nil {
		for session := range old.server.Sessions() {
			go session.Close() //nolint:errcheck // it waits for the running tools, which end by themselves
		}
	}
}

func (s *Servers) count(ctx context.Context, req *mcp.CallToolRequest, j job) (*mcp.CallToolResult, any, error) {
	if _, again := s.ran.LoadOrStore(j.Call, true); again {
		s.Ledger.Violate(ledger.ExactlyOnce, "the tool ran twice for %s", j.Call)
	}
	ledger.Sleep(ctx, j.Quiet)
	for step := 1; step <= j.Steps; step++ {
		progress := &mcp.ProgressNotificationParams{ProgressToken: j.Call, Progress: float64(step)}
		if err := req.Session.NotifyProgress(ctx, progress); err != nil {
			return nil, nil, err
		}
		ledger.Sleep(ctx, j.Pause)
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: j.Call}}}, nil, nil
}

package callcheck

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

// runOfficial is a session of the Go SDK's client, which decides by itself when
// to resume and when to give up.
func (s *session) runOfficial(ctx, stop context.Context) {
	l := s.w.Ledger
	var mu sync.Mutex
	steps := map[string]int{}
	client := mcp.NewClient(&mcp.Implementation{Name: "faults", Version: "1"}, &mcp.ClientOptions{
		// This client cannot tell a message that had no id from its replay, so only gaps count.
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			mu.Lock()
			defer mu.Unlock()
			call, step := fmt.Sprint(req.Params.ProgressToken), int(req.Params.Progress)
			if step > steps[call]+1 {
				l.Violate(ledger.NoSilentGap, "the Go SDK's client got step %d of %s after step %d", step, call, steps[call])
			}
			steps[call] = max(steps[call], step)
		},
	})
	var connection *mcp.ClientSession
	l.Expect(ctx, ledger.Recovers, ledger.Unfinished("the handshake of "+s.name), func(ctx context.Context) {
		ledger.Retry(ctx, func() bool {
			transport := &mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: s.http, MaxRetries: 2}
			connection, _ = client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
			return connection != nil
		})
	})
	if connection == nil {
		return
	}
	defer func() { _ = connection.Close() }()

	for n, failed := 0, false; n < callers*callsEach && !failed && stop.Err() == nil; n++ {
		j := s.w.job(s.random, fmt.Sprint(s.name, "/", n))
		l.Expect(ctx, ledger.CallEnds, ledger.Unfinished("the Go SDK's call "+j.Call), func(ctx context.Context) {
			params := &mcp.CallToolParams{Name: toolName, Arguments: j}
			params.SetProgressToken(j.Call)
			result, err := connection.CallTool(ctx, params)
			if failed = err != nil || result.IsError; failed {
				l.Add("mcp: Go SDK client's calls that ended with an error", 1)
				ledger.Sleep(ctx, 100*time.Millisecond)
			} else if text, ok := result.Content[0].(*mcp.TextContent); !ok || text.Text != j.Call {
				l.Violate(ledger.Intact, "the Go SDK's call %s got another's result", j.Call)
			} else {
				l.Add(SDKResults, 1)
			}
		})
	}
}

// Command cut-connection shows an official MCP client losing its connection in
// mid-call and still getting every event, from a server whose only change is
// its EventStore.
//
//	go run ./examples/cut-connection
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-streamd/streamd/resume/gosdk"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/bolt"
)

const steps = 6

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "streamd-example")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	// With a daemon, this is client.Dial("127.0.0.1:7420").
	events, err := bolt.Open(filepath.Join(dir, "events.db"), store.Config{})
	if err != nil {
		return err
	}
	defer func() { _ = events.Close() }()

	server := mcp.NewServer(&mcp.Implementation{Name: "counter"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "count"}, count)
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(
		func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{EventStore: gosdk.NewEventStore(events)},
	))
	defer web.Close()

	finished := make(chan struct{})
	client := mcp.NewClient(&mcp.Implementation{Name: "example"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			fmt.Printf("progress %v of %d\n", req.Params.Progress, steps)
			switch req.Params.Progress {
			case 2:
				fmt.Println("-- connection cut --")
				web.CloseClientConnections()
			case steps:
				close(finished)
			}
		},
	})
	// Revision 2026-07-28 has no Last-Event-ID; docs/tasks.md covers that one.
	session, err := client.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: web.URL}, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
	if err != nil {
		return err
	}
	defer func() { _ = session.Close() }()

	params := &mcp.CallToolParams{Name: "count"}
	params.SetProgressToken("count")
	result, err := session.CallTool(ctx, params)
	if err != nil {
		return err
	}
	<-finished
	fmt.Println("result:", result.StructuredContent)
	return nil
}

type total struct {
	Counted int `json:"counted"`
}

func count(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, total, error) {
	for i := 1; i <= steps; i++ {
		time.Sleep(100 * time.Millisecond)
		err := req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: float64(i)})
		if err != nil {
			return nil, total{}, err
		}
	}
	return nil, total{steps}, nil
}

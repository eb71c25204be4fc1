package gosdk_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-streamd/streamd/resume/gosdk"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
)

func Example() {
	events, err := memory.New(store.Config{}) // or client.Dial("127.0.0.1:7420")
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close()

	server := mcp.NewServer(&mcp.Implementation{Name: "example"}, nil)
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(
		func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{EventStore: gosdk.NewEventStore(events)},
	))
	defer web.Close()

	ctx := context.Background()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "client"}, nil).
		Connect(ctx, &mcp.StreamableClientTransport{Endpoint: web.URL}, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	info, err := events.StatSession(ctx, store.SessionKey{Session: session.ID()})
	fmt.Println("stored:", info.Streams > 0, err)
	// Output: stored: true <nil>
}

package mcpgo_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"

	"github.com/mark3labs/mcp-go/server"

	"github.com/mcp-streamd/streamd/resume/mcpgo"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
)

func Example() {
	s, err := memory.New(store.Config{}) // or client.Dial("127.0.0.1:7420")
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	events := mcpgo.NewEventStore(s)
	mux := http.NewServeMux()
	mux.Handle("/mcp", server.NewStreamableHTTPServer(server.NewMCPServer("example", "1"), server.WithEventStore(events)))

	// The server makes these calls as it sends messages and as clients resume.
	ctx := context.Background()
	seen, _ := events.StoreEvent(ctx, "session", "stream", json.RawMessage(`"seen"`))
	_, _ = events.StoreEvent(ctx, "session", "stream", json.RawMessage(`"missed"`))
	if _, err := events.ReplayEventsAfter(ctx, "session", seen, func(_ string, message json.RawMessage) error {
		fmt.Println(string(message))
		return nil
	}); err != nil {
		log.Fatal(err)
	}
	// Output: "missed"
}

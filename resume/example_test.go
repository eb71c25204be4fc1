package resume_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
)

// A session outlives the server that it began on.
func ExampleNewHandler() {
	ctx := context.Background()
	events, err := memory.New(store.Config{}) // or bolt.Open, redis.Open, client.Dial
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close()

	server := mcp.NewServer(&mcp.Implementation{Name: "example", Version: "1"}, nil)
	defer func() {
		for session := range server.Sessions() {
			_ = session.Close()
		}
	}()
	start := func() *resume.Handler {
		// Each of the SDK's handlers knows only its own sessions.
		next := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
		return resume.NewHandler(next, events)
	}
	var running atomic.Pointer[resume.Handler]
	running.Store(start())
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		running.Load().ServeHTTP(w, r)
	}))
	defer site.Close()

	client := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1"}, nil)
	session, err := client.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: site.URL, DisableStandaloneSSE: true}, nil)
	if err != nil {
		log.Fatal(err)
	}

	old := running.Swap(start())
	defer running.Load().Close()
	fmt.Println("drained:", old.Drain(ctx), old.Close())

	fmt.Println("ping:", session.Ping(ctx, nil))
	_ = session.Close()
	// Output:
	// drained: <nil> <nil>
	// ping: <nil>
}

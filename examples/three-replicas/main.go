// Command three-replicas runs a daemon and three proxies behind a round-robin
// load balancer, and takes them away from under one official MCP client. From
// the root of a checkout:
//
//	go run ./examples/three-replicas
//
// The nginx.conf beside this file does the balancer's job in a real deployment.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const steps = 4

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var current atomic.Pointer[mcp.StreamableHTTPHandler]
	current.Store(newServer())
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
	defer upstream.Close()

	d, err := deploy(ctx, upstream.URL+"/mcp")
	defer d.stop()
	if err != nil {
		return err
	}
	front := httptest.NewServer(d.balancer())
	defer front.Close()

	progress := make(chan float64, steps)
	client := mcp.NewClient(&mcp.Implementation{Name: "example"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) { progress <- req.Params.Progress },
	})
	transport := &mcp.StreamableClientTransport{Endpoint: front.URL + "/mcp", DisableStandaloneSSE: true}
	session, err := client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
	if err != nil {
		return err
	}
	defer func() { _ = session.Close() }()

	call := func(midway func()) error {
		params := &mcp.CallToolParams{Name: "count"}
		params.SetProgressToken("count")
		called := make(chan error, 1)
		go func() { _, err := session.CallTool(ctx, params); called <- err }()
		for seen, ended := 0, false; seen < steps || !ended; {
			select {
			case step := <-progress:
				fmt.Printf("progress %v of %d\n", step, steps)
				if seen++; seen == 1 {
					midway()
				}
			case err := <-called:
				if ended = true; err != nil {
					return err
				}
			}
		}
		fmt.Println("result")
		return nil
	}

	err = call(func() {
		fmt.Println("-- SIGTERM to the proxy that runs the call --")
		d.last.Load().signal(syscall.SIGTERM)
	})
	if err != nil {
		return err
	}
	fmt.Println("-- kill -9 another proxy; the MCP server forgets its sessions --")
	d.killOne()
	current.Store(newServer())
	return call(func() {})
}

// newServer is an ordinary server that knows nothing of streamd.
func newServer() *mcp.StreamableHTTPHandler {
	server := mcp.NewServer(&mcp.Implementation{Name: "counter"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "count"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, int, error) {
		for step := 1; step <= steps; step++ {
			progress := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: float64(step)}
			if err := req.Session.NotifyProgress(ctx, progress); err != nil {
				return nil, 0, err
			}
			time.Sleep(300 * time.Millisecond)
		}
		return nil, steps, nil
	})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime/debug"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The proxy experiments start this program again as "serve ROLE ADDR [UPSTREAM]".
const (
	serveCommand = "serve"

	roleSDK     = "sdk"
	roleInstant = "instant"
	roleProxy   = "proxy"
)

func serveHTTP(args []string) error {
	switch {
	case len(args) == 2 && args[0] == roleSDK:
		return http.ListenAndServe(args[1], sdkServer())
	case len(args) == 2 && args[0] == roleInstant:
		return http.ListenAndServe(args[1], http.HandlerFunc(instantServer))
	case len(args) == 3 && args[0] == roleProxy:
		upstream, err := url.Parse(args[2])
		if err != nil {
			return err
		}
		debug.SetGCPercent(400) // the most that streamd proxy gives itself
		return http.ListenAndServe(args[1], bareProxy(upstream))
	}
	return errors.New("want serve sdk ADDR, serve instant ADDR or serve proxy ADDR UPSTREAM")
}

type echoArguments struct {
	Text string `json:"text"`
}

func sdkServer() http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "bench", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "echo"}, func(_ context.Context, _ *mcp.CallToolRequest, in echoArguments) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: in.Text}}}, nil, nil
	})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

// instantServer gives the SDK server's answers with almost none of its work.
func instantServer(w http.ResponseWriter, r *http.Request) {
	var message struct {
		ID     json.RawMessage
		Method string
		Params struct{ Arguments echoArguments }
	}
	if err := json.NewDecoder(r.Body).Decode(&message); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	result := `{"content":[{"type":"text","text":"` + message.Params.Arguments.Text + `"}]}`
	switch {
	case message.ID == nil:
		w.WriteHeader(http.StatusAccepted)
		return
	case message.Method == "initialize":
		w.Header().Set("Mcp-Session-Id", newID())
		result = `{"protocolVersion":"` + revision + `","capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}}`
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(w, "event: message\ndata: {\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":%s}\n\n", message.ID, result)
}

// bareProxy has the tuning that streamd's has and the defaults lack: it keeps
// its connections and buffers, and sends a request in one write.
func bareProxy(upstream *url.URL) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			body, _ := io.ReadAll(r.In.Body) // the transport refuses one that is cut short
			r.Out.Body = io.NopCloser(bytes.NewReader(body))
		},
		Transport:  &http.Transport{MaxIdleConnsPerHost: 4 * proxyClients, DisableCompression: true},
		BufferPool: &bufferPool{},
	}
}

type bufferPool struct{ pool sync.Pool }

type buffer = [32 << 10]byte

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*buffer); ok {
		return b[:]
	}
	return new(buffer)[:]
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }

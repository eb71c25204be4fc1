//go:build interop

package interop

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// serve returns the MCP endpoint of a handler, on loopback.
func serve(t *testing.T, handler http.Handler) string {
	web := httptest.NewServer(handler)
	// Not Close, which waits for the streams that a proxy still holds.
	t.Cleanup(func() { _ = web.Config.Close() })
	return web.URL + "/mcp"
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

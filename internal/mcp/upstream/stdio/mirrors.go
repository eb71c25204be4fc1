package stdio

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

const (
	// listTime is how long a child's list of tools is believed.
	listTime = time.Minute

	maxPages = 100
)

// mirror is an argument that its tool's schema has clients repeat in a header, by which a gateway may route or judge a call.
type mirror struct {
	header string
	path   []string // below params
}

// toolList is what a child has last said of its tools.
type toolList struct {
	mu      sync.Mutex
	mirrors map[string][]mirror // for every tool
	read    time.Time
}

// checkMirrors holds a tool call to its Mcp-Param headers, which the child cannot see.
func (c *child) checkMirrors(ctx context.Context, in *inbound.Request, m jsonrpc.Message) error {
	if m.Method != protocol.CallTool {
		return nil
	}
	c.tools.mu.Lock()
	defer c.tools.mu.Unlock()
	tool := m.Get("params.name").Str
	differs := func(r mirror) bool { return !r.matches(in, m.Get("params")) }
	if known, ok := c.tools.mirrors[tool]; ok && time.Since(c.tools.read) < listTime && !slices.ContainsFunc(known, differs) {
		return nil
	}
	// The tool may be new or changed.
	if listed, ok := c.listTools(ctx, m); ok {
		c.tools.mirrors, c.tools.read = listed, time.Now()
	} else if ctx.Err() == nil {
		c.log.Warn("the server's process did not list its tools, so a call's Mcp-Param headers are checked against its last list, if any")
	}
	if slices.ContainsFunc(c.tools.mirrors[tool], differs) {
		return errMirror
	}
	return context.Cause(ctx) // the list may have been cut short
}

// listTools asks in the name of call's client. A child that has ended fails the call too.
func (c *child) listTools(ctx context.Context, call jsonrpc.Message) (_ map[string][]mirror, ok bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tools, list := map[string][]mirror{}, call.Sibling(protocol.ListTools).Without(upstream.PathToken)
	for range maxPages {
		x := newExchange(ctx, []jsonrpc.Message{list.WithID(upstream.OwnID(schema.NewName()))}, false, upstream.Own(nil, "", http.MethodPost, nil))
		resp, page, err := c.send(x)
		if err != nil {
			return nil, false
		}
		_ = resp.Body.Close() // page has it all
		if page.Kind != jsonrpc.Result {
			return nil, false
		}
		for _, tool := range page.Get("result.tools").Array() {
			tools[strings.Clone(tool.Get("name").Str)] = mirrorsIn(tool.Get("inputSchema"), "arguments")
		}
		next := page.Get("result.nextCursor")
		if next.Str == "" {
			break
		}
		list = list.With("params.cursor", next.Raw)
	}
	return tools, true
}

func mirrorsIn(object gjson.Result, path ...string) (found []mirror) {
	for name, property := range object.Get("properties").ForEach {
		below := append(slices.Clip(path), strings.Clone(name.Str))
		if header := property.Get("x-mcp-header").Str; header != "" {
			found = append(found, mirror{"Mcp-Param-" + header, below})
		}
		found = append(found, mirrorsIn(property, below...)...)
	}
	return found
}

func (r mirror) matches(in *inbound.Request, params gjson.Result) bool {
	given, ok := in.Mirrored(r.header)
	absent := len(in.Header.Values(r.header)) == 0
	return everyValue(params, r.path, func(value gjson.Result) bool {
		switch value.Type {
		case gjson.String, gjson.True, gjson.False:
			return ok && given == value.String()
		case gjson.Number:
			number, err := strconv.ParseFloat(given, 64)
			return ok && err == nil && number == value.Num
		default:
			return absent
		}
	})
}

// everyValue asks about each value at a path, since decoders disagree on which of a repeated member counts. A missing one is null.
func everyValue(object gjson.Result, path []string, holds func(gjson.Result) bool) bool {
	if len(path) == 0 {
		return holds(object)
	}
	found := false
	for name, value := range object.ForEach {
		if name.Str != path[0] {
			continue
		}
		if !everyValue(value, path[1:], holds) {
			return false
		}
		found = true
	}
	return found || holds(gjson.Result{})
}

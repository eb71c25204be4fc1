// Package rerun decides which requests may be run again when their first run is
// lost, and makes the runs look like one to the client.
package rerun

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// hintTime is how long a tool's hints decide whether its arguments are kept.
// Before a call is run again, the server is always asked anew.
const hintTime = time.Minute

var readOnlyMethods = []string{
	protocol.Ping, protocol.Discover, protocol.ListTools, "prompts/list", "prompts/get",
	"resources/list", "resources/templates/list", "resources/read", "completion/complete",
}

// Policy is the operator's word on what may be run again. A nil Policy allows nothing.
type Policy struct {
	safe  bool
	tools []string
	hints *lru.Cache[string, hint]
	log   *slog.Logger
}

type hint struct {
	safe bool
	seen time.Time
}

// NewPolicy allows the named tools and, if safe is set, whatever the protocol or the server calls safe.
func NewPolicy(safe bool, tools []string, log *slog.Logger) *Policy {
	hints, _ := lru.New[string, hint](4096) // fails only for a size below 1
	return &Policy{safe, tools, hints, log}
}

// Ask sends the server a request of streamd's own, with the client's credentials.
type Ask func(ctx context.Context, m jsonrpc.Message) (jsonrpc.Message, error)

// AskAnywhere is the Ask for a request that has no session.
func AskAnywhere(server *upstream.Client, in *inbound.Request) Ask {
	return func(ctx context.Context, m jsonrpc.Message) (jsonrpc.Message, error) {
		var reply upstream.Reply
		req := server.Forward(in.Derive(m, nil))
		err := server.Hold(ctx, func() error {
			return server.Anywhere(true, func(at schema.Home) (err error) {
				reply, err = server.Ask(ctx, at, req, m.ID)
				return err
			})
		})
		reply.Hold.Release()
		return reply.Message, err
	}
}

// allows reports whether a request may be run again, going by hints that are no older than age.
func (p *Policy) allows(ctx context.Context, m jsonrpc.Message, ask Ask, asker string, age time.Duration) bool {
	if p == nil {
		return false
	}
	if m.Method != protocol.CallTool {
		return p.safe && slices.Contains(readOnlyMethods, m.Method)
	}
	tool := m.Get("params.name").Str
	if named := slices.Contains(p.tools, tool); named || !p.safe {
		return named
	}
	// A tool that one client is not shown may be listed for the others.
	unlisted := string(schema.DigestOf(asker, tool))
	for _, name := range []string{tool, unlisted} {
		if known, ok := p.hints.Get(name); ok && time.Since(known.seen) < age {
			return known.safe
		}
	}
	safe, found, err := p.lookUp(ctx, m, tool, ask)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		p.log.Warn("a call cannot be run again, because the server did not list its tools", "cause", err)
	}
	if _, refused := errors.AsType[*fault.Rejection](err); !found && (err == nil || refused) {
		p.hints.Add(unlisted, hint{seen: time.Now()})
	}
	return safe
}

// lookUp reads the server's list as far as the tool. One that cannot be found is not safe.
func (p *Policy) lookUp(ctx context.Context, m jsonrpc.Message, tool string, ask Ask) (safe, found bool, err error) {
	const maxPages, maxName = 100, 256
	list := m.Sibling(protocol.ListTools).Without(upstream.PathToken)
	for range maxPages {
		var page jsonrpc.Message
		page, err = ask(ctx, list.WithID(upstream.OwnID(schema.NewName())))
		for _, listed := range page.Get("result.tools").Array() {
			name := listed.Get("name").Str
			hinted := listed.Get("annotations.readOnlyHint").Type == gjson.True || listed.Get("annotations.idempotentHint").Type == gjson.True
			if len(name) <= maxName {
				p.hints.Add(strings.Clone(name), hint{hinted, time.Now()})
			}
			if name == tool {
				found, safe = true, hinted
			}
		}
		next := page.Get("result.nextCursor")
		if found || err != nil || next.Str == "" {
			break
		}
		list = list.With("params.cursor", next.Raw)
	}
	return safe, found, err
}

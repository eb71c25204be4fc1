package keyed

import (
	"context"

	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
)

// route is a request's way to the server: through its session, if it has one.
type route struct {
	*Keys

	in    *inbound.Request
	visit *session.Visit // nil if there is none
}

// caller is whose key it is.
type caller struct {
	access.Caller // for its scopes and cookies

	identity string
}

// identify names the caller. Outside a session it also authenticates, or anybody could fill the store with keys.
//
// Anonymous callers are all one, since a server may set or change their cookies between
// a call and its repeat. Their keys cannot be guessed, and cookies guard a repeat as scopes do.
func (r route) identify(ctx context.Context) (who caller, err error) {
	if who.Caller, err = r.Gate.Identify(ctx, r.in); err != nil {
		return who, err
	}
	switch {
	case r.visit == nil:
		if err = r.authenticate(ctx); err == nil {
			who.Caller, err = r.Gate.Confirm(r.in, who.Caller, func(in *inbound.Request) error { return r.Server.ProbeAnywhere(ctx, in) })
		}
		who.identity = who.Identity()
	case !who.Anonymous:
		err = r.Server.Hold(ctx, func() (err error) {
			who.identity, err = r.visit.Identity(ctx)
			return err
		})
	}
	if who.Anonymous {
		who.identity = ""
	}
	return who, err
}

// isChecked reports whether the server refuses a forgery of the request's credential.
func (r route) isChecked(ctx context.Context) (bool, error) {
	if r.visit != nil {
		return session.IsChecked(ctx, r.visit)
	}
	caller, err := r.Gate.Identify(ctx, r.in)
	if err != nil {
		return false, err
	}
	return r.Gate.Checks(r.in, caller, func(in *inbound.Request) error { return r.Server.ProbeAnywhere(ctx, in) })
}

// authenticate stands in for the server's own check, which a repeat would otherwise bypass.
func (r route) authenticate(ctx context.Context) error {
	if r.visit != nil {
		return r.visit.Authenticate(ctx)
	}
	return r.Server.Hold(ctx, func() error { return r.Server.ProbeAnywhere(ctx, r.in) })
}

func (r route) version() string {
	if r.visit != nil {
		return r.visit.State().Version
	}
	return r.in.Header.Get(protocol.HeaderVersion)
}

// session stands for the session in the store. It is empty if there is none.
func (r route) session() schema.Digest {
	if r.visit == nil {
		return ""
	}
	return schema.DigestOf("", r.visit.ID())
}

func (r route) newPump(at schema.Home) *relay.Pump {
	if r.visit != nil {
		return r.visit.NewPump(at)
	}
	pump := r.Relay.NewPump(r.in)
	pump.Admit = func(_, _ jsonrpc.Message, _ *schema.Record) {} // it is stored, as a session's stream is
	return pump
}

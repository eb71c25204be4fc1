// Package resume makes the streams and sessions of any streamable-HTTP MCP
// server survive disconnects, restarts and round-robin load balancers.
//
// [NewHandler] wraps the server's own handler, or a reverse proxy to it. All
// that replicas share is kept in a [store.EventStore], under ids that start
// with [store.ReservedPrefix].
package resume

import (
	"context"
	"errors"
	"net/http"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/call"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/keyed"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/standalone"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/internal/mcp/task"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// Handler is one replica of the layer in front of an MCP server.
type Handler struct {
	store   store.EventStore
	origins access.Origins
	limits  Limits
	memory  *budget.Budget

	life       *lifecycle.Lifecycle
	report     *report.Reporter
	stories    *story.Recorder
	server     *upstream.Client
	relay      *relay.Relay
	gate       *access.Gate
	sessions   *session.Sessions
	calls      *call.Calls
	standalone *standalone.Streams
	keys       *keyed.Keys // nil unless idempotency is on
	tasks      *task.Host  // nil unless the Tasks extension is on
}

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, told := h.stories.Open(h.memory.For(r.Context(), inbound.Owner(r)))
	defer told.Close()
	in := inbound.New(ctx, r)
	defer in.Close()
	if err := h.serve(ctx, w, in); err != nil && (ctx.Err() == nil || errors.Is(err, fault.ErrMemory)) {
		h.relay.Refuse(w, in, err)
	}
}

// serve returns an error only if it has not begun a response. ctx ends when
// the client hangs up.
func (h *Handler) serve(ctx context.Context, w http.ResponseWriter, in *inbound.Request) error {
	if err := in.CheckHeaderCount(); err != nil {
		return err
	}
	if in.Header.Get(upstream.HeaderPeer) != "" {
		return h.servePeer(ctx, w, in)
	}
	if answered, err := h.origins.Check(w, in.Request); answered || err != nil {
		return err
	}
	if err := h.admit(ctx, w, in); err != nil {
		return err
	}

	// This is the one place that decides a request's era: a session's
	// negotiated revision comes first, and then the header.
	modern := protocol.IsModern(in.Header.Get(protocol.HeaderVersion))
	if ids := in.Header.Values(protocol.HeaderSession); len(ids) > 1 {
		return fault.ErrTwoSessions
	} else if len(ids) == 1 && ids[0] != "" && !in.Has(protocol.Initialize) { // which starts a new session, whatever id it carries
		v, err := h.sessions.Enter(ctx, in, ids[0])
		if err == nil {
			return h.serveSession(ctx, w, v)
		}
		if errors.Is(err, session.ErrGuest) {
			story.Of(ctx).AdmitSessionless(in.Requests)
			return h.keys.PassThrough(ctx, w, in, h.relay)
		}
		if hasCursor(in) && in.Method == http.MethodGet {
			h.report.Count(report.Resume, err)
		}
		if !modern || !errors.Is(err, fault.ErrNoSession) {
			return err
		}
	}
	return h.serveSessionless(ctx, w, in, modern)
}

func (h *Handler) serveSessionless(ctx context.Context, w http.ResponseWriter, in *inbound.Request, modern bool) error {
	if in.Has(protocol.Initialize) {
		greeting, err := h.sessions.Initialize(ctx, w, in)
		if err != nil || greeting.Visit == nil {
			return err
		}
		return h.calls.Greet(ctx, w, greeting)
	}
	if err := h.admitSessionless(ctx, in); err != nil {
		return err
	}
	switch {
	case modern && h.tasks != nil:
		return h.tasks.Serve(ctx, w, in)
	case !modern && hasCursor(in):
		return fault.ErrCursor
	default:
		return h.keys.PassThrough(ctx, w, in, h.relay)
	}
}

// admitSessionless identifies the caller where streamd must. Elsewhere it does so only for
// the story's label, and only if nobody has to be asked.
func (h *Handler) admitSessionless(ctx context.Context, in *inbound.Request) (err error) {
	var caller access.Caller
	identified := h.gate.Alone || h.server.OnDemand
	if identified {
		if caller, err = h.gate.Identify(ctx, in); err != nil {
			return err
		}
		in.Caller = caller.Identity()
	}
	story.Of(ctx).AdmitSessionless(in.Requests)
	if identified || h.gate.Caller == nil {
		story.Of(ctx).Label(h.gate.Credential(in, in.Caller), func() (string, bool) {
			if !identified {
				caller, _ = h.gate.Identify(ctx, in) // headers alone cannot fail
			}
			caller.Vouched = true // as for a caller's first sessions; a label grants nothing
			return caller.Identity(), caller.Anonymous
		})
	}
	return nil
}

func hasCursor(in *inbound.Request) bool { return in.Header.Get(protocol.HeaderCursor) != "" }

// admit reads the request, and holds it to the limits and the authorizer.
func (h *Handler) admit(ctx context.Context, w http.ResponseWriter, in *inbound.Request) error {
	if in.Method == http.MethodPost {
		if err := h.readPost(ctx, w, in); err != nil {
			return err
		}
	}
	if h.life.Alive.Over() { // only now does the refusal have the request's id
		return fault.ErrStopped
	}
	return h.gate.Authorize(ctx, in)
}

func (h *Handler) readPost(ctx context.Context, w http.ResponseWriter, in *inbound.Request) error {
	if err := in.ReadBody(ctx, w, h.limits.BodyBytes, h.limits.ClientStall); err != nil {
		return err
	}
	if err := in.Parse(); err != nil {
		return err
	}
	story.Of(ctx).Begin(in)
	if in.ComesTooLate() {
		return fault.ErrNoSession
	}
	return in.Admit(ctx)
}

func (h *Handler) servePeer(ctx context.Context, w http.ResponseWriter, in *inbound.Request) error {
	if err := in.ReadBody(ctx, w, h.limits.BodyBytes, h.limits.ClientStall); err != nil {
		return err
	}
	if err := in.Admit(ctx); err != nil {
		return err
	}
	if err := h.server.ServePeer(ctx, w, in); err != nil {
		h.report.Warn("a forwarded request was refused", "", err)
	}
	return nil
}

func (h *Handler) serveSession(ctx context.Context, w http.ResponseWriter, v *session.Visit) error {
	if v.In.Method == http.MethodPost {
		story.Of(ctx).Admit(v.ID(), v.State())
		return h.calls.Post(ctx, w, v)
	}
	// The server, which would check the header, never sees the other requests.
	if version := v.In.Header.Get(protocol.HeaderVersion); version != "" && version != v.State().Version && !protocol.IsRevision(version) {
		return fault.ErrVersion
	}
	switch v.In.Method {
	case http.MethodGet:
		return h.serveGet(ctx, w, v)
	case http.MethodDelete:
		return v.Delete(ctx, w)
	default:
		return fault.ErrMethod
	}
}

func (h *Handler) serveGet(ctx context.Context, w http.ResponseWriter, v *session.Visit) (err error) {
	if !protocol.AcceptsEventStream(v.In.Header) {
		return fault.ErrAccept
	}
	at := schema.Cursor{Stream: v.State().Standalone, Index: schema.NoIndex}
	if id := v.In.Header.Get(protocol.HeaderCursor); id != "" {
		defer func() {
			if err != nil {
				h.report.Count(report.Resume, err)
			}
		}()
		if at, err = schema.ParseCursor(id); err != nil {
			return err
		}
	}
	if at.Stream == v.State().Standalone {
		return h.standalone.Serve(ctx, w, v, at)
	}
	return h.calls.Resume(ctx, w, v, at)
}

// Package report tells the operator what clients are not told: causes go to
// the log, and outcomes to the observer.
package report

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/logging"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

// Kind is what an observation is about. Package resume publishes these.
type Kind string

// The kinds.
const (
	Session   Kind = "session"
	Call      Kind = "call"
	Resume    Kind = "resume"
	Restore   Kind = "restore"
	Takeover  Kind = "takeover"
	Rerun     Kind = "rerun"
	Join      Kind = "join"
	Sweep     Kind = "sweep"
	TaskStart Kind = "task_start"
	TaskEnd   Kind = "task_end"
)

// Reporter is one replica's log and observer.
type Reporter struct {
	Log     *slog.Logger
	Advice  *logging.Advice
	Observe func(Kind, fault.Outcome, time.Duration)
}

// Count observes something that returned err, and whose duration is of no interest.
func (r *Reporter) Count(kind Kind, err error) { r.Observe(kind, fault.OutcomeOf(err), 0) }

// Resumed observes a resume that is being served.
func (r *Reporter) Resumed(purged bool) {
	outcome := fault.OK
	if purged {
		outcome = fault.Purged
	}
	r.Observe(Resume, outcome, 0)
}

// Fault logs why a client was given a fault.
func (r *Reporter) Fault(message string, in *inbound.Request, err error) {
	f, level := fault.Of(err), slog.LevelWarn
	switch {
	case f == fault.ErrEnded:
		level = slog.LevelDebug
	case f.Status < http.StatusInternalServerError:
		level = slog.LevelInfo
	}
	r.Log.Log(in.Context(), level, message+": "+string(f.Outcome), SessionAttr(in.Header.Get(protocol.HeaderSession)), "cause", err)
}

// Warn logs a failure in a session, or in none if that is empty.
func (r *Reporter) Warn(message, session string, err error) {
	r.Log.Warn(message, SessionAttr(session), "cause", err)
}

// Background logs the failure of work whose error nobody is given. It is none if
// the work was called off, or its session has ended.
func (r *Reporter) Background(ctx context.Context, message, session string, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrSessionClosed) && !errors.Is(err, fault.ErrNoSession) {
		r.Warn(message, session, err)
	}
}

// SessionAttr gives enough of an id to find the session, and too little to use it.
func SessionAttr(id string) slog.Attr {
	if !schema.IsName(id) {
		return slog.Attr{}
	}
	return slog.String("session", schema.Short(id))
}

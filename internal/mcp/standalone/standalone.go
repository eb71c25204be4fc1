// Package standalone keeps the stream that a client opens with a GET, on which
// the server says what belongs to no call. One holder copies the server's stream
// into the store, and one reader takes it from there; they may be on any replicas.
package standalone

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

var (
	errDisplaced = errors.New("another connection has taken over")
	errAbsent    = errors.New("nobody has the stream's other end")
)

// Streams are the standalone streams as one replica serves them.
type Streams struct {
	Store  *journal.Store
	Claims *journal.Claims
	Server *upstream.Client
	Relay  *relay.Relay
	Life   *lifecycle.Lifecycle
	Report *report.Reporter

	Linger    time.Duration // how long a stream is stored with no reader
	Patience  time.Duration // how long a client waits for the server's status
	NoRestore bool

	// Answer offers a response to the call that waits for it.
	Answer func(ctx context.Context, v *session.Visit, m jsonrpc.Message, patience time.Duration) (taken bool)

	reliefs sync.Map // a *relief for the claim of each holder here that is watching
}

// isUntouched reports whether a new session has had no standalone stream yet.
func (s *Streams) isUntouched(ctx context.Context, v *session.Visit) bool {
	if !v.IsNew() {
		return false
	}
	_, index, err := s.listenersOf(v).Get(ctx)
	return err == nil && index < 0
}

// Wanted reports whether the session has a standalone stream.
func (s *Streams) Wanted(ctx context.Context, v *session.Visit) bool {
	state, _, err := s.listenersOf(v).Get(ctx)
	s.Report.Background(ctx, "a session is taken to have no standalone stream", v.ID(), err)
	return state.Wanted
}

func (s *Streams) listenersOf(v *session.Visit) journal.Register[schema.Listeners] {
	return journal.Register[schema.Listeners]{Store: s.Store, Key: v.Key().Key(schema.StreamListeners), Options: store.StreamOptions{Pinned: true}}
}

// isFinal reports whether opening the server's stream again would be no use.
func isFinal(err error) bool {
	_, rejected := errors.AsType[*fault.Rejection](err)
	return errors.Is(err, fault.ErrNoSession) || errors.Is(err, fault.ErrMethod) || journal.IsPermanent(err) ||
		rejected && !fault.IsSilence(err) && !fault.RejectedWith(err, http.StatusConflict)
}

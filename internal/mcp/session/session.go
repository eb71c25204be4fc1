// Package session keeps sessions in the store: their handshake, whose they
// are, where they live, and their restoring and expiry.
package session

import (
	"context"
	"errors"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// Config is what sessions need.
type Config struct {
	Store  *journal.Store
	Format *journal.Format
	Secret *journal.Secret
	Claims *journal.Claims
	Server *upstream.Client
	Relay  *relay.Relay
	Gate   *access.Gate
	Life   *lifecycle.Lifecycle
	Report *report.Reporter

	Stories *story.Recorder

	NoRestore                      bool
	MaxHandshake, MaxSubscriptions int
	MaxSessions                    int // for each caller with a credential

	// Patience is how long a client waits for a server whose answer it does not need.
	Patience time.Duration

	// Running returns a wait for what must outlive a deleted session on its server, or nil.
	Running func(context.Context, *Visit) (wait func(context.Context))

	// Restored is called when a session has been replayed at a new home, before
	// any request goes there. finish is then told whether that has become its home.
	Restored func(ctx context.Context, v *Visit, at schema.Home) (finish func(isHome bool))
}

// Sessions are the sessions as one replica sees them.
type Sessions struct {
	cfg      *Config
	cache    *cache
	verdicts *access.Verdicts
	expiry   *expiry
	turns    *turns
	fronts   *lru.Cache[schema.IndexID, front]
	room     *room
}

// New returns sessions that are swept until Close. They make room when cfg.Store is full.
func New(cfg Config) *Sessions {
	s := &Sessions{cfg: &cfg, cache: newCache(), verdicts: access.NewVerdicts(cfg.Store), turns: newTurns()}
	s.fronts, _ = lru.New[schema.IndexID, front](16) // fails only for a size below 1
	s.room = &room{sessions: s, store: new(*cfg.Store)}
	cfg.Store.MakeRoom = s.room.free
	s.expiry = startExpiry(&cfg, s.cache, s.newRecord)
	return s
}

// Close stops the sweeping. It closes no session.
func (s *Sessions) Close() { s.expiry.timer.Stop() }

func (s *Sessions) newRecord(id string) *record {
	r := &record{
		id: id, key: schema.SessionKey(s.cfg.Store.Tenant, id), store: s.cfg.Store,
		forget: func() { s.forget(id) }, restoring: make(chan struct{}, 1),
	}
	r.close = func(ctx context.Context) error { return s.end(ctx, r) }
	return r
}

// forget drops all that this replica holds of a session that is gone.
func (s *Sessions) forget(id string) {
	s.cache.remove(id)
	s.verdicts.Forget(schema.SessionKey(s.cfg.Store.Tenant, id))
}

func (s *Sessions) newVisit(r *record, in *inbound.Request, caller access.Caller) *Visit {
	return &Visit{In: in, caller: caller, record: r, cfg: s.cfg, verdicts: s.verdicts, expiry: s.expiry}
}

// Enter admits a request to a session, if that is alive and belongs to its caller.
// The error is [ErrGuest] for a request that is to be served outside the session.
func (s *Sessions) Enter(ctx context.Context, in *inbound.Request, id string) (*Visit, error) {
	if !schema.IsName(id) {
		return nil, fault.ErrNoSession
	}
	caller, err := s.cfg.Gate.Identify(ctx, in)
	if err != nil {
		return nil, err
	}
	r, known := s.cache.get(id)
	if !known {
		r = s.newRecord(id)
	}
	v := s.newVisit(r, in, caller)
	switch err := r.refresh(ctx); {
	case errors.Is(err, fault.ErrStore) && journal.IsOutage(err) && known && in.Method == http.MethodPost && ctx.Err() == nil:
		// A POST reads nothing stored, and the server still judges it.
		v.StoreDown = true
	case err != nil:
		return nil, err
	case !known:
		s.expiry.learn(ctx, r.key)
	}
	// The record that another request has cached meanwhile may be the older.
	v.record = s.cache.keep(r)
	if v.record != r {
		if err := v.Refresh(ctx); err != nil {
			return nil, err
		}
	}
	if err := (entry{s.cfg, v}).admit(ctx); err != nil {
		return nil, err
	}
	return v, nil
}

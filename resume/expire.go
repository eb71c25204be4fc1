package resume

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

const (
	maxRenewal = time.Minute
	maxSweep   = 10 * time.Minute
)

// sweeper deletes the server's side of sessions that the store lets expire.
// An expired session leaves no trace, so each sweep notes the homes of those
// that are about to. Between sweeps there is only a timer.
type sweeper struct {
	h   *Handler
	ttl atomic.Int64 // the store's session lifetime; zero until a session has shown it

	mu      sync.Mutex
	timer   *time.Timer
	running sync.Mutex
	doomed  map[string]*sessionState
}

func (s *sweeper) start(h *Handler) {
	s.h, s.doomed = h, map[string]*sessionState{}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(maxRenewal, func() { h.spawn(s.sweep) })
}

func (s *sweeper) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer.Stop()
}

func (s *sweeper) schedule() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.h.alive.Err() == nil {
		s.timer.Reset(s.period(maxSweep))
	}
}

// period returns a time well within the session lifetime.
func (s *sweeper) period(most time.Duration) time.Duration {
	return min(positive(time.Duration(s.ttl.Load())/4, most), most)
}

// renewal is how often a session that is in use must be written to.
func (s *sweeper) renewal() time.Duration { return s.period(maxRenewal) }

// learn finds out the session lifetime, which is the store's setting, once.
func (s *sweeper) learn(ctx context.Context, key store.SessionKey) {
	if s.ttl.Load() != 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.h.storeHold)
	defer cancel()
	if info, err := s.h.store.StatSession(ctx, key); err == nil && s.ttl.CompareAndSwap(0, int64(info.Expires.Sub(info.Active))) {
		s.schedule()
	}
}

func (s *sweeper) sweep() {
	s.running.Lock()
	defer s.running.Unlock()
	defer s.schedule()
	h := s.h
	ctx, cancel := context.WithTimeout(h.alive, maxSweep)
	defer cancel()
	for id, state := range s.doomed {
		_, err := h.stat(ctx, sessionKey(h.tenant, id).Key(streamRecord))
		if isOutage(err) {
			return
		}
		if delete(s.doomed, id); errors.Is(err, store.ErrNotFound) {
			s.bury(id, state)
		}
	}
	for info, err := range store.Sessions(ctx, h.store, store.Scope{Tenant: h.tenant}) {
		if err != nil {
			return
		}
		id, ours := strings.CutPrefix(info.Key.Session, store.ReservedPrefix)
		if !ours || !isName(id) {
			continue
		}
		if info.Closed {
			h.sessions.Remove(id) // another replica may have closed it
			continue
		}
		s.ttl.Store(int64(info.Expires.Sub(info.Active)))
		if time.Until(info.Expires) < 3*s.period(maxSweep) {
			if session := h.newSession(id); session.refresh(ctx) == nil {
				s.doomed[id] = session.state.Load()
			}
		}
	}
}

// bury sends the DELETE that the client never did. It has no credential, since
// none is stored, so a server that needs one keeps its session.
func (s *sweeper) bury(id string, state *sessionState) {
	s.h.sessions.Remove(id)
	s.h.observer(Observation{Kind: KindSession, Outcome: OutcomeExpired})
	in := &request{Request: &http.Request{
		URL: &url.URL{Path: state.Path}, Host: state.Host, Header: http.Header{},
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}}
	s.h.deleteUpstream(in, state.home(), state.Version)
}

// renew runs write often enough to keep a session from expiring, until stop is called.
func (h *Handler) renew(ctx context.Context, write func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(h.sweeper.renewal(), func() {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() == nil {
			_ = h.retry(ctx, write) // the next one may do better
			timer.Reset(h.sweeper.renewal())
		}
	})
	return func() {
		cancel()
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
	}
}

package resume

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

const (
	probeTimeout = 5 * time.Second

	// trustPeriod is how long an accepted credential stands in for a server
	// that cannot be reached.
	trustPeriod = 5 * time.Minute
)

// probe asks the server whether it accepts the request's credentials.
func (h *Handler) probe(ctx context.Context, in *request, at home, version string) error {
	resp, err := h.send(ctx, in, at, outbound{
		method: http.MethodPost, body: ownRequest(methodPing, "").Raw, own: true, version: version, idle: probeTimeout,
	})
	if err == nil {
		resp.Release()
	}
	return err
}

// probe asks the session's server, and restores the session first if it must.
func (s *session) probe(ctx context.Context, in *request) error {
	return s.atHome(ctx, in, func(at home) error { return s.h.probe(ctx, in, at, s.state.Load().Version) })
}

// isSilence reports whether a probe failed without a verdict from the server.
func isSilence(err error) bool {
	switch faultOf(err) {
	case errUnreachable, errBroken, errIdle:
		return true
	default:
		return rejectedWith(err, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout)
	}
}

// authenticate stands in for the server's own check, which a replay and a
// DELETE would otherwise bypass.
func (s *session) authenticate(ctx context.Context, in *request) error {
	err := s.probe(ctx, in)
	switch {
	case err == nil || isDenial(err):
		return err
	case isSilence(err) && s.lastAccepted(ctx).equal(in.credential):
		return nil
	case faultOf(err) == errRejected:
		// Only a denial is relayed: 400 and 405 would speak of the cursor.
		return fmt.Errorf("%w: probe: %s", errRejected, err.Error())
	default:
		return err
	}
}

// acceptance is the server's latest verdict on a credential, as seen here.
type acceptance struct {
	mu         sync.Mutex
	credential digest // empty after a refusal
	stored     time.Time
}

type acceptedRecord struct {
	Credential digest `json:"credential"`
}

// noteVerdict shares the server's verdict with other replicas. The write also
// renews the session, so it is repeated now and then, but not for every request.
func (s *session) noteVerdict(in *request, accepted bool) {
	a, credential := &s.acceptance, in.credential
	if !accepted {
		credential = ""
	}
	a.mu.Lock()
	due := !accepted || a.credential != credential || time.Since(a.stored) >= s.h.sweeper.renewal()
	if due {
		a.credential, a.stored = credential, time.Now()
	}
	a.mu.Unlock()
	if !due || in.storeDown {
		return
	}
	s.h.spawn(func() {
		// A refusal of some other credential says nothing of the accepted one.
		if !accepted && !s.lastAccepted(s.h.alive).equal(in.credential) {
			return
		}
		_, err := s.h.append(s.h.alive, store.AppendRequest{
			Key: s.key.Key(streamAccepted), Events: encodeState(acceptedRecord{credential}),
			Options: store.StreamOptions{Lifetime: trustPeriod},
		})
		if err != nil && !errors.Is(err, store.ErrSessionClosed) {
			a.mu.Lock()
			a.stored = time.Time{}
			a.mu.Unlock()
		}
	})
}

// lastAccepted returns the credential that the server accepted last, on any
// replica, if that was within the trust period.
func (s *session) lastAccepted(ctx context.Context) digest {
	last, index, err := register[acceptedRecord]{h: s.h, key: s.key.Key(streamAccepted)}.get(ctx)
	if state := s.state.Load(); err == nil && index < 0 && time.Since(state.created) < trustPeriod {
		return state.Credential
	}
	return last.Credential
}

// hasAccepted reports whether the server is known to take the request's credential.
func (s *session) hasAccepted(ctx context.Context, in *request) bool {
	s.acceptance.mu.Lock()
	here, judged := s.acceptance.credential, !s.acceptance.stored.IsZero()
	s.acceptance.mu.Unlock()
	if here.equal(in.credential) || !judged && s.state.Load().Credential.equal(in.credential) {
		return true
	}
	return !in.storeDown && s.lastAccepted(ctx).equal(in.credential)
}

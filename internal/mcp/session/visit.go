package session

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// Visit is a request that has been admitted to a session.
type Visit struct {
	In *inbound.Request

	// StoreDown says that the store has already been waited for in vain.
	StoreDown bool

	record     *record
	caller     access.Caller
	known      schema.Known
	claiming   atomic.Bool // the session is anonymous, and the server has yet to accept this caller
	credential schema.Digest
	cfg        *Config
	verdicts   *access.Verdicts
	expiry     *expiry
}

// bodiless returns the same visit, without the request's body.
func bodiless(v *Visit) *Visit {
	bare := &Visit{
		In: v.In.Bodiless(), record: v.record, caller: v.caller, known: v.known, credential: v.credential,
		cfg: v.cfg, verdicts: v.verdicts, expiry: v.expiry,
	}
	bare.claiming.Store(v.claiming.Load())
	return bare
}

// ID returns the session's id.
func (v *Visit) ID() string { return v.record.id }

// Key returns where the session's streams are.
func (v *Visit) Key() store.SessionKey { return v.record.key }

// State returns the session as it was last read.
func (v *Visit) State() *schema.Session { return v.record.state.Load() }

// Refresh reads what has changed since.
func (v *Visit) Refresh(ctx context.Context) error { return v.record.refresh(ctx) }

// Own returns a request of streamd's own in this session.
func (v *Visit) Own(method string, body []byte) upstream.Request {
	return upstream.Own(v.In, v.State().Version, method, body)
}

// Send sends a client's request to one of the session's homes.
func (v *Visit) Send(ctx context.Context, at schema.Home, req upstream.Request) (*upstream.Response, error) {
	resp, err := v.cfg.Server.Send(ctx, at, req)
	if err == nil {
		entry{v.cfg, v}.noteCookies(ctx, resp.Header, false)
	} else if refusal, ok := errors.AsType[*fault.Rejection](err); ok {
		entry{v.cfg, v}.noteCookies(ctx, refusal.Header, fault.IsDenial(err))
	}
	return resp, err
}

// Notify sends the server a notification or an answer of streamd's own, in the background.
func (v *Visit) Notify(at schema.Home, m jsonrpc.Message) {
	v.cfg.Life.Go(func() { v.cfg.Server.Tell(at, v.Own(http.MethodPost, m.Raw)) })
}

// Do runs try where the session lives, and again after restoring the session
// if try's request provably did not run. It waits for a server that is restarting.
func (v *Visit) Do(ctx context.Context, try func(at schema.Home) error) error {
	d := delivery{visit: v, try: try}
	return v.cfg.Server.Hold(ctx, func() error { return d.run(ctx) })
}

// delivery takes one request to a session's home. The server gets it twice at most.
type delivery struct {
	visit *Visit
	try   func(at schema.Home) error
	sent  int
}

func (d *delivery) run(ctx context.Context) error {
	const maxRestores = 3
	for v, restores := d.visit, 0; ; restores++ {
		at := v.record.home()
		err := d.try(at)
		if errors.Is(err, fault.ErrForgotten) {
			d.sent++
		}
		if d.sent > 1 {
			v.cfg.Server.AdviseOnBalancer()
		} else if fault.IsGone(err) && restores < maxRestores {
			if err = v.Restore(ctx, at, err); err == nil {
				continue
			}
		}
		if err == nil && v.claiming.Load() {
			err = entry{v.cfg, v}.claim(ctx)
		}
		if err == nil || fault.IsDenial(err) {
			v.noteVerdict(err == nil)
		}
		return keepSession(at, err)
	}
}

// keepSession hides a 404 that a client would take for the end of its session
// only because it goes through streamd.
func keepSession(at schema.Home, err error) error {
	r, ok := errors.AsType[*fault.Rejection](err)
	if !ok || r.Status != http.StatusNotFound {
		return err
	}
	switch code := upstream.ErrorCode(r.Body); {
	case code == protocol.CodeNoMethod, code != 0 && at.Session == "":
		r.Status = http.StatusOK
	case at.Session == "":
		return fmt.Errorf("%w: it answered 404", fault.ErrRejected)
	}
	return err
}

// Restore returns nil once the session has another home than the lost one.
func (v *Visit) Restore(ctx context.Context, lost schema.Home, why error) error {
	return (&restore{v.cfg, v, v.record, lost}).run(ctx, why)
}

// Probe asks the session's server whether it accepts the request's credentials.
func (v *Visit) Probe(ctx context.Context) error {
	if v.cfg.Server.OnDemand {
		return nil
	}
	d := delivery{visit: v, try: func(at schema.Home) error { return v.cfg.Server.Ping(ctx, at, v.In, v.State().Version) }}
	return d.run(ctx) // a replay must not wait for a server that it can do without
}

// Authenticate stands in for the server's own check, which a replay and a
// DELETE would otherwise bypass.
func (v *Visit) Authenticate(ctx context.Context) error {
	switch err := v.Probe(ctx); {
	case err == nil, fault.IsSilence(err) && v.verdicts.WasAccepted(ctx, v.subject(), v.credential):
		return nil
	case fault.Of(err) == fault.ErrRejected:
		// Only a denial is relayed: 400 and 405 would speak of the cursor.
		return fmt.Errorf("%w: probe: %s", fault.ErrRejected, err.Error())
	default:
		return err
	}
}

// IsNew reports whether the server has only just accepted the request's credential, in the handshake.
func (v *Visit) IsNew() bool {
	return v.credential.Equal(v.State().Credential) && time.Since(v.State().Created) < upstream.ProbeTimeout
}

// Accepted reports whether the server is known to take the request's credential.
func (v *Visit) Accepted(ctx context.Context) bool {
	return v.verdicts.AcceptedHere(v.subject(), v.credential) || !v.StoreDown && v.verdicts.WasAccepted(ctx, v.subject(), v.credential)
}

func (v *Visit) subject() access.Subject {
	state := v.State()
	return access.Subject{Key: v.Key(), Founder: state.Credential, Created: state.Created}
}

// noteVerdict also renews the session, so it writes now and then, but not for every request.
func (v *Visit) noteVerdict(accepted bool) {
	if v.verdicts.Note(v.subject(), v.credential, accepted, v.Renewal()) && !v.StoreDown {
		v.cfg.Life.Go(func() { v.verdicts.Share(v.cfg.Life.Alive.Carry(v.In.Context()), v.subject(), v.credential, accepted) })
	}
}

// Renewal is how often a session that is in use must be written to.
func (v *Visit) Renewal() time.Duration { return v.expiry.period(maxRenewal) }

// Renew runs write often enough to keep the session from expiring, until stop is called.
func (v *Visit) Renew(ctx context.Context, write func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var timer *time.Timer
	timer = time.AfterFunc(journal.Forever, func() {
		v.cfg.Life.Go(func() {
			if ctx.Err() == nil {
				v.cfg.Store.Attempt(ctx, "a session in use was not renewed", write)
				timer.Reset(v.Renewal())
			}
		})
	})
	timer.Reset(v.Renewal())
	return func() {
		cancel()
		timer.Stop()
	}
}

// Delete serves a DELETE.
func (v *Visit) Delete(ctx context.Context, w http.ResponseWriter) error {
	err := v.Authenticate(ctx)
	if hasNoRoom(err) {
		// The session could not be restored, so the server is asked outside it.
		err = v.cfg.greet(ctx, v.In, v.State())
	}
	if err != nil {
		return err
	}
	running := v.cfg.Running(ctx, v)
	// The tombstone comes first, so that no replica restores what the server
	// is about to forget.
	if err := v.record.close(v.cfg.Life.Storing.Carry(ctx)); err != nil {
		return err
	}
	v.cfg.Report.Observe(report.Session, fault.Deleted, 0)
	// Some servers do not answer until their running tools have returned.
	ctx, deleted := context.WithTimeout(ctx, v.cfg.Patience)
	defer deleted()
	state := v.State()
	end := func() {
		defer deleted()
		if running != nil {
			deleted()
			running(v.cfg.Life.Alive.Carry(ctx))
		}
		if running == nil || !v.cfg.Life.Alive.Over() {
			v.cfg.Server.EndSession(state.Home(), v.In, state.Version)
		}
	}
	if v.cfg.Life.Go(end) {
		<-ctx.Done()
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

const (
	// A restore has restoreTimeout, and stepTimeout more for each subscription.
	restoreTimeout = 30 * time.Second
	stepTimeout    = 100 * time.Millisecond

	stepsAtOnce = 8
)

// restore is one request's part in giving a session another home.
type restore struct {
	*Config

	visit  *Visit
	record *record
	lost   schema.Home
}

// run returns nil once the session has a home other than the lost one, whichever
// request on whichever replica gave it one. why is how it was found to be lost.
func (r *restore) run(ctx context.Context, why error) error {
	if r.NoRestore {
		return r.giveUp(ctx, why)
	}
	select {
	case r.record.restoring <- struct{}{}:
		defer func() { <-r.record.restoring }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if r.record.home() != r.lost {
		return nil
	}
	claim, release := r.Claims.Acquire()
	defer release()
	mine := schema.Restorer{Claim: claim, From: r.lost.Generation}
	restorers := journal.Register[schema.Restorer]{Store: r.Store, Key: r.record.key.Key(schema.StreamRestore)}
	if won, err := r.claim(ctx, restorers, mine); !won {
		return err
	}

	// Others are waiting for this, so it goes on even if the client hangs up.
	began := time.Now()
	err := r.move(r.Life.Alive.Carry(ctx))
	r.Report.Observe(report.Restore, fault.OutcomeOf(err), time.Since(began))
	if err == nil {
		r.Report.Log.Info("session restored", report.SessionAttr(r.record.id), "cause", why)
		r.Stories.SessionRestored()
		r.tidy(ctx, r.record)
		return nil
	}
	withdraw(ctx, restorers, mine)
	return err
}

// withdraw lets the next restore begin at once.
func withdraw(ctx context.Context, restorers journal.Register[schema.Restorer], mine schema.Restorer) {
	restorers.TakeBack(ctx, func(present *schema.Restorer) {
		if *present == mine {
			*present = schema.Restorer{}
		}
	})
}

func (r *restore) timeout() time.Duration {
	return restoreTimeout + stepTimeout*time.Duration(len(r.visit.State().Subscriptions))
}

// giveUp answers for a lost session when restoring is off.
func (r *restore) giveUp(ctx context.Context, why error) error {
	if errors.Is(why, fault.ErrForgotten) {
		return fmt.Errorf("%w: the server has forgotten it, and restoring is off", fault.ErrNoSession)
	}
	// What is stored can still be read, but no new call will ever run.
	if r.visit.In.Method != http.MethodPost {
		return why
	}
	return cmp.Or(r.record.close(ctx), fmt.Errorf("%w: its server is gone, and restoring is off", fault.ErrNoSession))
}

// claim waits until it has won the right to restore, or the session has moved.
func (r *restore) claim(ctx context.Context, restorers journal.Register[schema.Restorer], mine schema.Restorer) (bool, error) {
	var rival schema.Restorer
	var since time.Time
	var known *schema.Session
	for range retry.Every(50 * time.Millisecond).Attempts(ctx) {
		if err := r.record.readFrom(ctx, known); err != nil || r.record.home() != r.lost {
			return false, err
		}
		seen, won, err := restorers.Update(ctx, func(present *schema.Restorer) bool {
			free := present.Token == "" || present.From < mine.From
			if !free && *present == rival {
				liveness, err := r.Claims.Check(ctx, rival.Claim)
				r.Report.Background(ctx, "the replica that is restoring a session could not be checked", r.record.id, err)
				free = liveness == journal.Lost || time.Since(since) > r.timeout()+r.Store.Hold
			}
			if free {
				*present = mine
			}
			return free
		})
		if journal.IsOutage(err) { // the claim may have been stored all the same
			r.Life.Go(func() { withdraw(ctx, restorers, mine) })
		}
		if won || err != nil {
			return won, journal.Fault(err)
		}
		if seen != rival {
			rival, since = seen, time.Now()
		}
		known = r.visit.State()
	}
	return false, context.Cause(ctx)
}

// move replays the session on a live server and records its new home.
func (r *restore) move(ctx context.Context) error {
	replaying, cancel := context.WithTimeoutCause(ctx, r.timeout(), fault.ErrIdle)
	defer cancel()
	var found schema.Home
	err := r.Server.Anywhere(true, func(at schema.Home) (err error) {
		at.Generation = r.lost.Generation + 1
		if found, err = r.replay(replaying, at); err != nil {
			r.discard(found)
		}
		return err
	})
	if errors.Is(err, fault.ErrForgotten) {
		r.Server.AdviseOnBalancer()
	}
	if err != nil {
		return err
	}
	// The standalone stream is reopened first, or it would miss what the next call sends on it.
	finish := r.Restored(replaying, bodiless(r.visit), found)
	err = r.record.change(ctx, schema.Change{Home: &found}, func(s *schema.Session) bool { return s.Home() == r.lost })
	now := r.record.home()
	finish(now == found)
	// After any other failure of the store, the new home may yet turn out to be recorded.
	if now != found && (!errors.Is(err, fault.ErrStore) || hasNoRoom(err)) {
		r.discard(found)
	}
	if now != r.lost {
		return nil
	}
	return err
}

func (r *restore) discard(at schema.Home) {
	r.Life.Go(func() { r.Server.EndSession(at, r.visit.In, r.visit.State().Version) })
}

// replay makes a new session on the server like the one that it lost.
func (r *restore) replay(ctx context.Context, at schema.Home) (schema.Home, error) {
	state := r.visit.State()
	at, version, err := r.repeatHandshake(ctx, at, r.visit.In, state)
	switch {
	case err != nil:
		return at, replayFault(err)
	case version != state.Version:
		// Only a new handshake by the client can agree on another revision.
		return at, cmp.Or(r.record.close(ctx), fmt.Errorf("%w: the server no longer speaks its revision", fault.ErrNoSession))
	}

	if !r.visit.In.Has(protocol.Initialized) {
		if err := r.step(ctx, at, jsonrpc.NewRequest("", protocol.Initialized, "")); err != nil {
			return at, err
		}
	}
	steps, ctx := errgroup.WithContext(ctx)
	steps.SetLimit(stepsAtOnce)
	ask := func(method, param, value string) {
		steps.Go(func() error {
			if ctx.Err() != nil {
				return replayFault(context.Cause(ctx))
			}
			return r.step(ctx, at, upstream.OwnMessage(method, `{"`+param+`":`+jsonrpc.Quote(value)+`}`))
		})
	}
	if state.Level != "" {
		ask(protocol.SetLevel, "level", state.Level)
	}
	for uri := range state.Subscriptions {
		ask(protocol.Subscribe, "uri", uri)
	}
	return at, steps.Wait()
}

func (r *restore) step(ctx context.Context, at schema.Home, m jsonrpc.Message) error {
	reply, err := r.Server.Ask(ctx, at, r.visit.Own(http.MethodPost, m.Raw), m.ID)
	// A resource that is no more must not cost the client its session.
	refused := m.Kind == jsonrpc.Request && fault.RejectedWith(err, http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound)
	if refused || reply.Kind == jsonrpc.Error {
		r.Report.Warn("a restored session is incomplete", r.record.id, fmt.Errorf("the server refused %s", m.Method))
	} else if err != nil && !errors.Is(err, io.EOF) { // the response may be meant for the standalone stream
		return replayFault(err)
	}
	return nil
}

// repeatHandshake sends a session's initialize with a request's credentials, and
// returns the new home and the revision that was agreed.
func (c *Config) repeatHandshake(ctx context.Context, at schema.Home, in *inbound.Request, state *schema.Session) (schema.Home, string, error) {
	hello := upstream.OwnMessage(protocol.Initialize, state.Params).With("params.protocolVersion", jsonrpc.Quote(state.Version))
	reply, err := c.Server.Ask(ctx, at, upstream.Own(in, "", http.MethodPost, hello.Raw), hello.ID)
	at.Session = reply.Header.Get(protocol.HeaderSession)
	switch {
	case err != nil:
	case reply.Kind != jsonrpc.Result:
		err = fmt.Errorf("%w: it answered the replayed initialize with an error", fault.ErrRejected)
	case state.Server != "" && serverName(reply.Message) != state.Server:
		c.Report.Advice.Give("a session was not restored, because it began on a server with another serverInfo.name",
			"give each server that shares this store its own --tenant")
		err = fmt.Errorf("%w: it is another server's", fault.ErrNoSession)
	}
	return at, reply.Get("result.protocolVersion").Str, err
}

// replayFault keeps the answer to a replayed request from passing for the
// answer to the client's, unless it is about the client's credential.
func replayFault(err error) error {
	switch {
	case fault.IsDenial(err) || fault.IsGone(err):
		return err
	case fault.IsSilence(err):
		// The client's own request has not been sent.
		return fmt.Errorf("%w: restore: %s", fault.ErrUnreachable, err.Error())
	default:
		return fmt.Errorf("%w: restore: %s", fault.Of(err), err.Error())
	}
}

package session

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

// Grants returns all that the caller holds, and the part that guards what is stored for it.
func (v *Visit) Grants() (held, needs schema.Grants) {
	return v.caller.Grants(v.ID(), v.known), v.caller.Needs(v.ID(), v.known)
}

// Recheck fails once somebody has logged in to a session that this visit entered with no token.
func (v *Visit) Recheck(ctx context.Context) error {
	if !v.caller.Anonymous || v.State().Owner.Traits == nil {
		return nil
	}
	err := v.Refresh(ctx)
	if err == nil && !v.State().Owner.Traits.Anonymous {
		return fault.ErrNoSession
	}
	return err
}

// claim makes the caller the owner of an anonymous session, before any of the server's answer is stored.
func (e entry) claim(ctx context.Context) error {
	v := e.visit
	owner := v.caller.Owner(v.ID())
	err := v.record.change(ctx, schema.Change{Owner: &owner}, func(s *schema.Session) bool { return s.Owner.Traits.Anonymous })
	switch {
	case err != nil:
		return fmt.Errorf("%w: store a login: %w", fault.ErrUnstored, err)
	case !v.State().Owner.Caller.Equal(owner.Caller):
		return fmt.Errorf("%w: another caller logged in first", fault.ErrNoSession)
	}
	v.claiming.Store(false)
	return nil
}

// noteCookies keeps the session for a caller whose cookies the server renews or deletes.
func (e entry) noteCookies(ctx context.Context, response http.Header, denied bool) {
	v := e.visit
	news := v.caller.News(response, denied, v.ID(), v.known)
	if len(news.Renewals)+len(news.Deleted) == 0 || v.StoreDown || v.State().Owner.Traits == nil {
		return
	}
	if err := v.record.learn(ctx, news); err != nil {
		v.cfg.Report.Warn("a renewed cookie was not stored, and will not be recognised", v.ID(), err)
	}
}

// Identity returns the caller's [access.Caller.Identity], after asking the server whether it checks a JWT.
func (v *Visit) Identity(ctx context.Context) (identity string, err error) {
	caller := v.caller
	if caller.Unconfirmed() {
		caller.Vouched, err = IsChecked(ctx, v)
	}
	return caller.Identity(), err
}

// IsChecked is [access.Gate.Checks] for a visit's credential, asked in its session.
func IsChecked(ctx context.Context, v *Visit) (bool, error) {
	e := entry{v.cfg, v}
	checked, err := e.Gate.Checks(v.In, v.caller, func(in *inbound.Request) error { return e.ping(ctx, in) })
	if fault.IsGone(err) {
		checked, err = e.Gate.Checks(v.In, v.caller, func(in *inbound.Request) error { return e.greet(ctx, in, v.State()) })
	}
	if errors.Is(err, errStranger) {
		err = fmt.Errorf("%w: it answered a ping with an error", fault.ErrRejected)
	}
	return checked, err
}

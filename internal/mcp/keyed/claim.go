package keyed

import (
	"cmp"
	"context"
	"errors"
	"unicode/utf8"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/store"
)

// claimant is one request's attempt to be the one that runs the call.
type claimant struct {
	route

	message jsonrpc.Message
	who     caller
	key     string

	name   string // of the key's session
	alias  string // the session's own name for the key, if that has yet to be stored
	claims journal.Register[schema.KeyClaim]
}

// Join starts the call, unless its key has a run already. v is nil for a request with no session.
func (r *Request) Join(ctx context.Context, v *session.Visit) (_ *Join, err error) {
	c := &claimant{route: route{r.keys, r.in, v}, key: r.key}
	c.message, _ = r.in.Lone()
	if c.who, err = c.identify(ctx); err != nil {
		return nil, err
	}
	if c.who.Anonymous && utf8.RuneCountInString(r.key) < minAnonymous {
		return nil, errGuessable
	}
	for {
		if err := c.locate(ctx); err != nil {
			return nil, journal.Fault(err)
		}
		if j, err := c.try(ctx); !errors.Is(err, journal.ErrFenced) {
			return j, err
		}
	}
}

func (k *Keys) register(name string) journal.Register[schema.KeyClaim] {
	key := schema.KeySession(k.Store.Tenant, name).Key(schema.StreamClaim)
	return journal.Register[schema.KeyClaim]{Store: k.Store, Key: key, Options: store.StreamOptions{Pinned: true}}
}

// locate finds the key's session. Within one MCP session that stays the same,
// even where a login or a refreshed token gives the caller another identity.
func (c *claimant) locate(ctx context.Context) (err error) {
	// Some servers take a credential, or a tenant, from the query.
	c.name, err = c.Secret.Sum(ctx, "key", c.who.identity, c.in.URL.RawQuery, c.key)
	if err == nil {
		err = c.learnLifetime(ctx)
	}
	if err == nil && c.visit != nil {
		var known schema.KeyClaim
		own := string(schema.DigestOf(c.visit.ID(), c.in.URL.RawQuery, c.key))
		known, _, err = c.register(own).Get(ctx)
		c.name, c.alias = cmp.Or(known.Alias, c.name), ""
		if known.Alias == "" && (c.who.Anonymous || c.Gate.TrustServer) {
			c.alias = own
		}
	}
	c.claims = c.register(c.name)
	return err
}

// storeAlias fails with [journal.ErrFenced] if the session has meanwhile used the key under another identity.
func (c *claimant) storeAlias(ctx context.Context) error {
	if c.alias == "" {
		return nil
	}
	aliases := c.register(c.alias)
	var stored schema.KeyClaim
	err := c.sparingly(ctx, func(deferral map[string]string) (err error) {
		aliases.Options.Attrs = deferral
		stored, _, err = aliases.Update(ctx, func(present *schema.KeyClaim) bool {
			absent := present.Alias == ""
			present.Alias = cmp.Or(present.Alias, c.name)
			return absent
		})
		return err
	})
	if err == nil && stored.Alias != c.name {
		return journal.ErrFenced
	}
	return journal.Fault(err)
}

// try fails with [journal.ErrFenced] if another request has claimed the key meanwhile.
func (c *claimant) try(ctx context.Context) (*Join, error) {
	claim, _, err := c.claims.Get(ctx)
	if err != nil {
		return nil, journal.Fault(err)
	}
	if claim.Stream == "" {
		if err := c.tally().check(ctx, c.PerCaller); err != nil {
			return nil, err
		}
		return c.start(ctx, claim, nil)
	}
	if err = c.admit(ctx, claim); err == nil {
		if asker, continues := c.continues(ctx, claim); continues {
			return c.start(ctx, claim, &asker)
		}
		err = c.storeAlias(ctx)
	}
	j := c.newJoin(claim)
	if err == nil {
		err = j.seek(ctx)
	}
	if !errors.Is(err, journal.ErrFenced) {
		c.Report.Count(report.Join, err)
	}
	if err == nil {
		story.Of(ctx).Mark(schema.MarkJoined)
	}
	return j, err
}

// admit holds a repeat to the rules of a replay.
func (c *claimant) admit(ctx context.Context, claim schema.KeyClaim) error {
	covered := c.who.Grants(c.name, schema.Known{}).Cover(claim.Needs)
	if c.visit != nil {
		if err := c.authenticate(ctx); err != nil {
			return err
		}
		held, _ := c.visit.Grants()
		covered = covered || claim.Session == c.session() && held.Cover(claim.SessionNeeds)
	}
	switch {
	case !covered:
		return fault.ErrGrants
	case !claim.Call.Equal(callDigest(c.message, c.name)):
		return errReused
	}
	return nil
}

// continues reports whether the request gives the input that the key's run has asked for,
// and which instance asked. It is then the same call's next round, which has one run of its own.
func (c *claimant) continues(ctx context.Context, claim schema.KeyClaim) (asker schema.Home, _ bool) {
	input := inputDigest(c.message, c.name)
	if input == "" {
		return asker, false
	}
	last, _ := c.Store.Latest(ctx, c.claims.Key.SessionKey().Key(claim.Stream)) // joining reports why it cannot be read
	rec, _ := schema.Decode(last)
	checkpoint, _ := rec.Checkpoint()
	result := jsonrpc.Message{Raw: rec.Data}
	// The same input again is a repeat, unless the server has only asked to be called again.
	fresh := input != claim.Input || len(result.Get("result.inputRequests").Map()) == 0
	return checkpoint.Home, rec.End != "" && fresh && answers(c.message, result)
}

// sparingly runs a write that outlasts eviction, with the attributes that it must have. A filling
// store refuses keys before sessions, except to a caller below a hundredth of its limit.
func (c *claimant) sparingly(ctx context.Context, write func(deferral map[string]string) error) error {
	err := write(map[string]string{store.AttrDeferrable: store.DeferSooner})
	if !journal.IsFull(err) || c.who.Anonymous || c.tally().check(ctx, max(c.PerCaller/100, 1)) != nil {
		return err
	}
	if !c.Gate.IsDistinct(c.in, func() (bool, error) { return c.isChecked(ctx) }) {
		return err
	}
	return write(nil)
}

// start claims the key in place of before, and sends the call, to first if that is not nil.
// The run's stream comes before the claim, so that a claim whose stream is missing has always been run.
func (c *claimant) start(ctx context.Context, before schema.KeyClaim, first *schema.Home) (*Join, error) {
	owner := cmp.Or(c.session(), schema.DigestOf("", c.who.identity))
	if c.unwatched.count(owner) >= c.MaxDetached {
		return nil, fault.ErrDetached
	}
	if err := c.storeAlias(ctx); err != nil {
		return nil, err
	}
	storing := c.Life.Storing.Carry(ctx) // a client that hangs up must not leave a claim that nobody acts on
	var r *run
	err := c.sparingly(ctx, func(deferral map[string]string) (err error) {
		r, err = c.newRun(storing, c.claims.Key.SessionKey().Key(schema.NewName()), deferral)
		return err
	})
	if err != nil {
		return nil, journal.Fault(err)
	}
	claim := c.newClaim(r)
	claims, tally := c.claims, c.tally()
	if before.Stream == "" {
		r.keep = tally.add
	}
	_, won, err := claims.Update(storing, func(present *schema.KeyClaim) bool {
		unchanged := present.Stream == before.Stream
		*present = claim
		return unchanged
	})
	if won || journal.IsOutage(err) {
		r.free = func(ctx context.Context) {
			claims.TakeBack(ctx, func(present *schema.KeyClaim) {
				if present.Stream == claim.Stream {
					*present = before
				}
			})
		}
	}
	if !won {
		if !c.Life.Go(func() { r.withdraw(storing) }) {
			r.withdraw(storing)
		}
		return nil, cmp.Or(journal.Fault(err), journal.ErrFenced)
	}
	c.noteInSession(storing, c.name, claim.Stream)
	r.release = c.unwatched.track(ctx, owner, r.release)
	r.start(c.message, first)
	select {
	case <-r.judged:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if refused, ok := errors.AsType[*fault.Rejection](r.refusal); ok {
		if messages := jsonrpc.Messages(refused.Body); len(messages) == 1 && messages[0].ID.Matches(r.id) {
			refused.Body = messages[0].WithID(c.message.ID).Raw
		}
	}
	j := c.newJoin(claim)
	j.Header, j.Streams, j.Place.All = r.header, r.streams, true
	return j, r.refusal
}

func (c *claimant) newClaim(r *run) schema.KeyClaim {
	claim := schema.KeyClaim{
		Stream: r.writer.Key.Stream, Epoch: r.writer.Epoch, Version: r.version,
		Call: callDigest(c.message, c.name), Input: inputDigest(c.message, c.name),
		Session: c.session(), Needs: c.who.Needs(c.name, schema.Known{}),
	}
	if c.visit != nil {
		_, claim.SessionNeeds = c.visit.Grants()
	}
	return claim
}

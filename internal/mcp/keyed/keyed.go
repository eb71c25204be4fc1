// Package keyed runs a tools/call that has an idempotency key at most once. The
// run is stored apart from any session, and every request with that key, the
// first included, reads it from there.
package keyed

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// Config is what keys need.
type Config struct {
	Store  *journal.Store
	Secret *journal.Secret
	Claims *journal.Claims
	Server *upstream.Client
	Relay  *relay.Relay
	Gate   *access.Gate
	Life   *lifecycle.Lifecycle
	Report *report.Reporter

	PerCaller   int
	MaxDetached int // for each session, and outside sessions for each caller
}

var (
	errMalformed = badKey("an idempotency key must be a string of 1 to 255 bytes, with no control characters")
	errTwoKeys   = badKey("the request has two different idempotency keys")
	errBatch     = badKey("a call with an idempotency key cannot be part of a batch")
	errGuessable = badKey("without a credential, an idempotency key must have at least 22 characters")
	errReused    = badKey("the idempotency key has been used for another tool or other arguments")

	errLimit   = fault.New(http.StatusTooManyRequests, protocol.CodeInternal, fault.Limit, "the caller is at its limit of idempotency keys")
	errGone    = failure(fault.Purged, "a call with this idempotency key has run, and its result is no longer stored")
	errNotRun  = failure(fault.Rejected, "the first call with this idempotency key was refused and did not run; send it again")
	errUnasked = failure(fault.Withheld, "the call with this idempotency key waits for input, which only revision 2026-07-28 can give")
)

func badKey(text string) *fault.Fault {
	return fault.New(http.StatusBadRequest, protocol.CodeParams, fault.Invalid, text)
}

// failure has a status that no client retries, or takes for the end of its session.
func failure(outcome fault.Outcome, text string) *fault.Fault {
	return fault.New(http.StatusOK, protocol.CodeInternal, outcome, text)
}

// Keys are the idempotency keys of one replica. A nil *Keys finds none.
type Keys struct {
	Config

	lifetime  atomic.Int64 // the store's session lifetime, once it is known
	unwatched unwatched
}

// New returns a replica's keys.
func New(cfg Config) *Keys {
	return &Keys{Config: cfg, unwatched: unwatched{runs: map[schema.Digest]int{}}}
}

// learnLifetime finds out how long a key lasts, which is the store's setting.
func (k *Keys) learnLifetime(ctx context.Context) error {
	if k.lifetime.Load() != 0 {
		return nil
	}
	info, err := journal.Retried(ctx, k.Store, k.Store.Backend.StatSession, store.SessionKey{Tenant: k.Store.Tenant, Session: schema.SecretSession})
	if err == nil {
		k.lifetime.Store(int64(info.Expires.Sub(info.Active)))
	}
	return err
}

// renewal is how often a run that goes on is written to.
func (k *Keys) renewal() time.Duration {
	return min(cmp.Or(time.Duration(k.lifetime.Load())/4, time.Minute), time.Minute)
}

// PassThrough is [relay.Relay.PassThrough] for a request that may have a key.
func (k *Keys) PassThrough(ctx context.Context, w http.ResponseWriter, in *inbound.Request, unkeyed *relay.Relay) error {
	switch r, err := k.Find(in); {
	case err != nil:
		return err
	case r == nil:
		return unkeyed.PassThrough(ctx, w, in)
	default:
		in.Shed()
		return r.serve(ctx, w)
	}
}

func (r *Request) serve(ctx context.Context, w http.ResponseWriter) error {
	life, out := r.keys.Life, r.keys.Relay
	reading, end := life.Begin(ctx, life.Alive)
	defer end()
	j, err := r.Join(reading, nil)
	if err != nil {
		return err
	}
	if !j.Streams {
		a, err := j.Whole(reading)
		if err == nil {
			out.Write(w, r.in, a)
		}
		return err
	}
	stream, batches := out.NewWriter(w, r.in, j.Header), make(relay.Channel)
	defer stream.Close()
	following, leave := context.WithCancel(reading)
	var reader sync.WaitGroup
	reader.Go(func() {
		defer close(batches)
		err = j.Follow(following, batches.Write)
	})
	stream.Send(nil)
	ended := stream.Relay(ctx, batches, nil, nil)
	leave()
	reader.Wait()
	if ended == relay.SourceEnded && err != nil {
		stream.Fail(r.in, r.in.Requests, err)
	}
	return nil
}

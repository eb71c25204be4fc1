// Package journal is how replicas use the store: reads and writes that outlast
// an outage, the one fenced writer, registers, and claims.
package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/storage/paging"
	"github.com/mcp-streamd/streamd/internal/storage/producer"
	"github.com/mcp-streamd/streamd/store"
)

// The pauses between attempts on a failing store, while a request waits and in the background.
var (
	Promptly  = retry.Every(100 * time.Millisecond)
	Patiently = retry.Every(time.Second)
)

// queuedHolds is how many hold times a large append may wait for its turn in a busy store.
const queuedHolds = 12

// IsOutage reports whether the store may do better if it is asked again.
func IsOutage(err error) bool {
	verdicts := [...]error{store.ErrSealed, store.ErrConflict, store.ErrLimit, store.ErrFull, ErrFenced}
	return err != nil && !IsMissing(err) && !IsPermanent(err) && !slices.ContainsFunc(verdicts[:], func(verdict error) bool { return errors.Is(err, verdict) })
}

// IsPermanent reports whether asking again is no use even later, unlike after an outage or in a full store.
func IsPermanent(err error) bool {
	refusals := [...]error{store.ErrInvalid, store.ErrCorrupt, store.ErrUnauthenticated, store.ErrPermission, store.ErrWrongKey, schema.ErrFormat}
	return slices.ContainsFunc(refusals[:], func(refusal error) bool { return errors.Is(err, refusal) })
}

// IsFull reports whether the store, or the tenant's share of it, has no room.
func IsFull(err error) bool { return errors.Is(err, store.ErrFull) || errors.Is(err, store.ErrQuota) }

// IsEvicted reports whether events are gone though their session is not closed.
func IsEvicted(err error) bool {
	return errors.Is(err, store.ErrEventsPurged) && !errors.Is(err, store.ErrSessionClosed)
}

// IsMissing reports whether a stream, or the wanted part of it, is gone for any reason.
func IsMissing(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrEventsPurged)
}

// Fault says what a store's error means to a client. Only a tombstone is a
// 404; an outage never is. An error that is a fault already stays as it is.
func Fault(err error) error {
	switch _, judged := errors.AsType[*fault.Fault](err); {
	case err == nil || judged:
		return err
	case errors.Is(err, store.ErrSessionClosed):
		return fault.ErrNoSession
	case errors.Is(err, store.ErrEventsPurged):
		return fmt.Errorf("%w: %w", fault.ErrPurged, err)
	default:
		return fmt.Errorf("%w: %w", fault.ErrStore, err)
	}
}

// Store is a store whose failures are waited out for the hold time.
type Store struct {
	Backend store.EventStore
	Tenant  string
	Hold    time.Duration
	Log     *slog.Logger // for failures that no caller hears of

	// MakeRoom, unless nil, is called when a write finds the store full, and reports whether it freed any.
	MakeRoom func(context.Context) bool

	life      *lifecycle.Lifecycle
	producers *producer.Pool
}

// NewStore returns one replica's access to a tenant.
func NewStore(backend store.EventStore, tenant string, hold time.Duration, life *lifecycle.Lifecycle, log *slog.Logger) *Store {
	return &Store{Backend: backend, Tenant: tenant, Hold: hold, Log: log, life: life, producers: producer.NewPool()}
}

// Retry runs op until the store answers it, for as long as the hold time.
func (s *Store) Retry(ctx context.Context, op func(context.Context) error) error {
	// The last part is timed apart, or a process that had itself been paused would blame the store.
	last := s.Hold / 4
	err := retryFor(ctx, s.Hold-last, op)
	if IsOutage(err) && ctx.Err() == nil {
		err = retryFor(ctx, last, op)
	}
	return err
}

func retryFor(ctx context.Context, limit time.Duration, op func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for range Promptly.Attempts(ctx) {
		if err = op(ctx); !IsOutage(err) {
			break
		}
	}
	return err
}

// Persist runs op, which others are waiting for, until it succeeds or never
// can, or the replica is closed. Only the first try is not in the background.
func (s *Store) Persist(ctx context.Context, op func(context.Context) error) {
	settled := func() bool {
		err := s.Retry(s.life.Storing.Carry(ctx), op)
		switch {
		case err == nil || IsMissing(err):
			return true
		case IsPermanent(err):
			s.Log.Error("the store refuses a write that other replicas wait for; giving up", "cause", err)
			return true
		default:
			s.Log.Warn("a write that other replicas wait for is not stored yet", "cause", err)
			return false
		}
	}
	if settled() {
		return
	}
	s.life.Go(func() {
		for range Patiently.Retries(s.life.Alive) {
			if settled() {
				return
			}
		}
	})
}

// Retried is [Store.Retry] for an operation with a result.
func Retried[Arg, Result any](ctx context.Context, s *Store, op func(context.Context, Arg) (Result, error), arg Arg) (result Result, err error) {
	err = s.Retry(ctx, func(ctx context.Context) (err error) {
		result, err = op(ctx, arg)
		return err
	})
	return result, err
}

// Append stores req once, however often it has to be sent.
func (s *Store) Append(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
	if req.Producer.ID == 0 {
		req.Producer = s.producers.Acquire(req.Key)
		defer s.producers.Release(req.Key, req.Producer)
	}
	// Past the retry window the store would no longer know a repeat.
	for until := time.Now().Add(min(queuedHolds*s.Hold, store.RetryWindow/2)); ; {
		result, err := Retried(ctx, s, s.appendWithRoom, req)
		unanswered := errors.Is(err, store.ErrOutcomeUnknown) || errors.Is(err, context.DeadlineExceeded)
		if !unanswered || time.Now().After(until) || !s.isQueued(ctx, req) {
			return result, err
		}
	}
}

// appendWithRoom is one attempt at an append, for which room is made if need be.
func (s *Store) appendWithRoom(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
	const rounds = 8
	for round := 0; ; round++ {
		result, err := s.Backend.Append(ctx, req)
		if !IsFull(err) || req.Options.Reserves() > 0 || s.MakeRoom == nil || round == rounds || !s.MakeRoom(ctx) {
			return result, err
		}
	}
}

// isQueued reports whether an append that has had no answer is only waiting its
// turn among other large ones, as the store shows by still answering.
func (s *Store) isQueued(ctx context.Context, req store.AppendRequest) bool {
	size := 0
	for _, data := range req.Events {
		size += len(data)
	}
	if size <= budget.Small {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, s.Hold/2)
	defer cancel()
	_, err := s.Backend.Stat(ctx, req.Key)
	return !IsOutage(err)
}

// Trim drops events that no longer count. If it fails, a later one covers the same events.
func (s *Store) Trim(ctx context.Context, key store.Key, through int64) {
	s.Attempt(ctx, "old events were not dropped", func(ctx context.Context) error { return s.Backend.Purge(ctx, key, through) })
}

// Attempt runs op, which a later one can make up for, and logs its failure under that message.
func (s *Store) Attempt(ctx context.Context, failure string, op func(context.Context) error) {
	if err := s.Retry(ctx, op); err != nil && !IsMissing(err) && ctx.Err() == nil {
		s.Log.Warn(failure, "cause", err)
	}
}

// Stat describes a stream.
func (s *Store) Stat(ctx context.Context, key store.Key) (store.StreamInfo, error) {
	return Retried(ctx, s, s.Backend.Stat, key)
}

// read visits the pages after at, and moves it along. broke says that err is the store's.
func (s *Store) read(ctx context.Context, key store.Key, at *store.Event, follow bool, visit func(paging.Page) error) (broke bool, err error) {
	// A scan only looks, and has a lane of its own because its caller may hold a message.
	lane := budget.Lookups
	if follow {
		lane = budget.Messages
	}
	for page, err := range paging.After(ctx, s.Backend, key, at.Index, store.AfterOptions{Epoch: at.Epoch, Follow: follow}, lane) {
		if err != nil {
			return true, err
		}
		last := page.Events[len(page.Events)-1]
		at.Index, at.Epoch = last.Index, last.Epoch
		if err := visit(page); err != nil {
			return false, err
		}
	}
	return false, nil
}

func each(visit func(store.Event) error) func(paging.Page) error {
	return func(page paging.Page) error {
		for _, e := range page.Events {
			if err := visit(e); err != nil {
				return err
			}
		}
		return nil
	}
}

// Scan visits the events after index until visit returns an error.
func (s *Store) Scan(ctx context.Context, key store.Key, index int64, epoch store.Epoch, visit func(store.Event) error) error {
	at := store.Event{Index: index, Epoch: epoch}
	var refusal error
	err := s.Retry(ctx, func(ctx context.Context) error {
		broke, err := s.read(ctx, key, &at, false, each(visit))
		if !broke {
			refusal, err = err, nil
		}
		return err
	})
	return cmp.Or(refusal, err)
}

// Follow visits the events after index, as they come, until the stream is
// sealed or visit returns an error. From [schema.EndIndex] it reads none.
func (s *Store) Follow(ctx context.Context, key store.Key, index int64, epoch store.Epoch, visit func(store.Event) error) error {
	return s.follow(ctx, key, index, epoch, each(visit))
}

func (s *Store) follow(ctx context.Context, key store.Key, index int64, epoch store.Epoch, visit func(paging.Page) error) error {
	at := store.Event{Index: index, Epoch: epoch}
	for {
		broke, cause := s.read(ctx, key, &at, true, visit)
		if !broke || !IsOutage(cause) || !retry.Sleep(ctx, Promptly.First) {
			return cause
		}
		if _, err := s.Stat(ctx, key); IsOutage(err) {
			return err
		}
		s.Log.Warn("following a stream broke off, and goes on", "cause", cause)
	}
}

// FollowRecords hands over a stream's records in the runs that the store reads
// them in. Their room is given back when take returns.
func (s *Store) FollowRecords(ctx context.Context, key store.Key, index int64, epoch store.Epoch, take func(context.Context, []schema.Record) error) error {
	return s.follow(ctx, key, index, epoch, func(page paging.Page) error {
		run := make([]schema.Record, 0, len(page.Events))
		err := each(func(e store.Event) error {
			rec, err := schema.Decode(e)
			if err == nil {
				run = append(run, rec)
			}
			return err
		})(page)
		if len(run) == 0 {
			return err
		}
		return cmp.Or(take(ctx, schema.Lend(run, page.Hold)), err)
	})
}

// Latest returns a stream's last event. Its Data is nil if the stream holds
// none, and its Index is then still one below the next.
func (s *Store) Latest(ctx context.Context, key store.Key) (store.Event, error) {
	for {
		info, err := s.Stat(ctx, key)
		if errors.Is(err, store.ErrNotFound) {
			return store.Event{Index: -1}, nil
		}
		last := store.Event{Index: info.Next - 1}
		if err != nil || info.First == info.Next {
			return last, err
		}
		err = s.Scan(ctx, key, last.Index-1, info.Epoch, func(e store.Event) error {
			last = e
			return nil
		})
		if !IsEvicted(err) {
			return last, err
		}
	}
}

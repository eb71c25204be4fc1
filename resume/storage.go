package resume

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/internal/lease"
	"github.com/mcp-streamd/streamd/store"
)

// isOutage reports whether the store may do better if it is asked again.
func isOutage(err error) bool {
	verdicts := [...]error{
		store.ErrEventsPurged, store.ErrNotFound, store.ErrSealed, store.ErrConflict, store.ErrInvalid, store.ErrLimit,
		store.ErrFull, store.ErrCorrupt, store.ErrUnauthenticated, store.ErrPermission, store.ErrWrongKey, errFormat,
	}
	return err != nil && !slices.ContainsFunc(verdicts[:], func(verdict error) bool { return errors.Is(err, verdict) })
}

// storeFault says what a store's error means to a client. Only a tombstone is
// a 404; an outage never is.
func storeFault(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrSessionClosed):
		return errNoSession
	case errors.Is(err, store.ErrEventsPurged):
		return fmt.Errorf("%w: %w", errPurged, err)
	default:
		return fmt.Errorf("%w: %w", errStore, err)
	}
}

// forever is more patience than any outage needs.
const forever time.Duration = math.MaxInt64

// outagePause is the time between attempts on a failing store.
const outagePause = 100 * time.Millisecond

// retry runs op until the store answers it, for as long as the hold time.
func (h *Handler) retry(ctx context.Context, op func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, h.storeHold)
	defer cancel()
	for {
		if err := op(ctx); !isOutage(err) || !lease.Sleep(ctx, outagePause) {
			return err
		}
	}
}

// persist runs op, which others are waiting for, until it succeeds, its stream
// is gone or the handler is closed. Only the first try is not in the background.
func (h *Handler) persist(op func(context.Context) error) {
	settled := func() bool {
		err := h.retry(h.storing, op)
		return err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrEventsPurged) || errors.Is(err, errFormat)
	}
	if !settled() {
		h.spawn(func() {
			for lease.Sleep(h.alive, 10*outagePause) {
				if settled() {
					return
				}
			}
		})
	}
}

// append stores req once, however often it has to be sent.
func (h *Handler) append(ctx context.Context, req store.AppendRequest) (result store.AppendResult, err error) {
	if req.Producer.ID == 0 {
		req.Producer = h.producers.Acquire(req.Key)
		defer h.producers.Release(req.Key, req.Producer)
	}
	err = h.retry(ctx, func(ctx context.Context) (err error) {
		result, err = h.store.Append(ctx, req)
		return err
	})
	return result, err
}

func (h *Handler) stat(ctx context.Context, key store.Key) (info store.StreamInfo, err error) {
	err = h.retry(ctx, func(ctx context.Context) (err error) {
		info, err = h.store.Stat(ctx, key)
		return err
	})
	return info, err
}

// scan visits the events after index until visit returns an error.
func (h *Handler) scan(ctx context.Context, key store.Key, index int64, epoch store.Epoch, visit func(store.Event) error) error {
	return h.retry(ctx, func(ctx context.Context) error {
		for e, err := range h.store.After(ctx, key, index, store.AfterOptions{Epoch: epoch}) {
			if err != nil {
				return err
			}
			if err := visit(e); err != nil {
				return err
			}
			index, epoch = e.Index, e.Epoch
		}
		return nil
	})
}

// follow visits the events after index, as they come, until the stream is
// sealed or visit returns an error.
func (h *Handler) follow(ctx context.Context, key store.Key, index int64, epoch store.Epoch, visit func(store.Event) error) error {
	for {
		var failure error
		for e, err := range h.store.After(ctx, key, index, store.AfterOptions{Epoch: epoch, Follow: true}) {
			if failure = err; err != nil {
				break
			}
			if err := visit(e); err != nil {
				return err
			}
			index, epoch = e.Index, e.Epoch
		}
		if !isOutage(failure) || !lease.Sleep(ctx, outagePause) {
			return failure
		}
		if _, err := h.stat(ctx, key); isOutage(err) {
			return err
		}
	}
}

// latest returns a stream's last event. Its Data is nil if the stream holds
// none, and its Index is then still one below the next.
func (h *Handler) latest(ctx context.Context, key store.Key) (store.Event, error) {
	for {
		info, err := h.stat(ctx, key)
		if errors.Is(err, store.ErrNotFound) {
			return store.Event{Index: -1}, nil
		}
		last := store.Event{Index: info.Next - 1}
		if err != nil || info.First == info.Next {
			return last, err
		}
		err = h.scan(ctx, key, last.Index-1, info.Epoch, func(e store.Event) error {
			last = e
			return nil
		})
		if !errors.Is(err, store.ErrEventsPurged) || errors.Is(err, store.ErrSessionClosed) {
			return last, err
		}
	}
}

// register is a value that replicas change by conditional append: the last
// event of a stream.
type register[T any] struct {
	h       *Handler
	key     store.Key
	options store.StreamOptions
}

// get returns the value, which is zero if none is stored, and its index.
func (r register[T]) get(ctx context.Context) (value T, index int64, err error) {
	e, err := r.h.latest(ctx, r.key)
	if err == nil && e.Data != nil {
		value, err = decodeState[T](e.Data)
	}
	return value, e.Index, err
}

// update stores what change makes of the value, unless change returns false.
func (r register[T]) update(ctx context.Context, change func(*T) bool) (value T, changed bool, err error) {
	const history = 32
	for {
		var index int64
		if value, index, err = r.get(ctx); err != nil || !change(&value) {
			return value, false, err
		}
		index++
		_, err = r.h.append(ctx, store.AppendRequest{Key: r.key, Events: encodeState(value), Options: r.options, ExpectedIndex: &index})
		if errors.Is(err, store.ErrConflict) {
			continue
		}
		if err == nil && index%history == 0 && index > history {
			// If this fails, a later purge covers the same events.
			_ = r.h.retry(ctx, func(ctx context.Context) error { return r.h.store.Purge(ctx, r.key, index-history) })
		}
		return value, err == nil, err
	}
}

// watch visits the value now and after each change, until visit returns an error.
func (r register[T]) watch(ctx context.Context, visit func(T) error) error {
	for {
		value, index, err := r.get(ctx)
		if err == nil {
			err = visit(value)
		}
		if err != nil {
			return err
		}
		err = r.h.follow(ctx, r.key, index, 0, func(e store.Event) error {
			if e.More {
				return nil
			}
			value, err := decodeState[T](e.Data)
			if err != nil {
				return err
			}
			return visit(value)
		})
		if !errors.Is(err, store.ErrEventsPurged) || errors.Is(err, store.ErrSessionClosed) {
			return err
		}
	}
}

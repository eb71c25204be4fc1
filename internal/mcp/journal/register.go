package journal

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

// RollbackTime is how long after a write a failover is taken to be able to lose it.
const RollbackTime = time.Minute

// Register is a value that replicas share: the last event of a stream.
type Register[T schema.State] struct {
	Store   *Store
	Key     store.Key
	Options store.StreamOptions
}

// Get returns the value, which is zero if none is stored, and its index.
func (r Register[T]) Get(ctx context.Context) (value T, index int64, err error) {
	e, err := r.Store.Latest(ctx, r.Key)
	if err == nil && e.Data != nil {
		value, err = schema.DecodeState[T](e.Data)
	}
	return value, e.Index, err
}

// Update stores what change makes of the value, unless change returns false.
func (r Register[T]) Update(ctx context.Context, change func(*T) bool) (value T, changed bool, err error) {
	const history = 32
	w := Writer{Store: r.Store, Key: r.Key, Options: r.Options}
	var last int64
	changed, err = w.Update(ctx, func(bool) (_ [][]byte, _ bool, err error) {
		if value, last, err = r.Get(ctx); err != nil || !change(&value) {
			return nil, false, err
		}
		w.Next = last + 1
		return schema.EncodeState(value), false, nil
	})
	if index := last + 1; changed && index%history == 0 && index > history {
		r.Store.Trim(ctx, r.Key, index-history)
	}
	return value, changed, err
}

// TakeBack undoes a claim, however long the store is down. It writes even if undo
// changes nothing, to fence a claim that had no answer and is still on its way.
func (r Register[T]) TakeBack(ctx context.Context, undo func(*T)) {
	r.Store.Persist(ctx, func(ctx context.Context) error {
		_, _, err := r.Update(ctx, func(value *T) bool {
			undo(value)
			return true
		})
		return err
	})
}

// Watch visits the value now and after each change, until visit returns an error.
func (r Register[T]) Watch(ctx context.Context, visit func(T) error) error {
	for {
		value, index, err := r.Get(ctx)
		if err == nil {
			err = visit(value)
		}
		if err == nil {
			err = r.followAWhile(ctx, index, visit)
		}
		if !errors.Is(err, errRefresh) && !IsEvicted(err) {
			return err
		}
	}
}

var errRefresh = errors.New("the register is to be read anew")

// followAWhile ends with errRefresh, because a follower that a rollback has left past the end would miss the next changes.
func (r Register[T]) followAWhile(ctx context.Context, index int64, visit func(T) error) error {
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(RollbackTime, func() { stop(errRefresh) }).Stop()
	err := r.Store.Follow(following, r.Key, index, 0, func(e store.Event) error {
		value, err := schema.DecodeState[T](e.Data)
		if err != nil || e.More {
			return err
		}
		return visit(value)
	})
	return cmp.Or(context.Cause(following), err)
}

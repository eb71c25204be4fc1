package sharedfile

import (
	"context"
	"iter"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

// After implements [store.EventStore]. When the file changes hands it carries
// on from its cursor, pinned to the epoch that it began with.
func (s *Store) After(ctx context.Context, key store.Key, index int64, opts store.AfterOptions) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		if err := s.replay(ctx, key, index, opts, yield); err != nil {
			yield(store.Event{}, err)
		}
	}
}

func (s *Store) replay(ctx context.Context, key store.Key, index int64, opts store.AfterOptions, yield func(store.Event, error) bool) error {
	if err := store.ValidateCursor(key, index); err != nil {
		return err
	}
	if err := s.pinEpoch(ctx, key, &opts); err != nil {
		return err
	}
	for {
		t, err := s.await(ctx, time.Now().Add(s.window))
		if err != nil {
			return err
		}
		for event, failure := range t.events.After(ctx, key, index, opts) {
			err = failure
			if err != nil {
				break
			}
			index, opts.Epoch = event.Index, event.Epoch
			if !yield(event, nil) {
				return nil
			}
		}
		if !t.interrupted(err) {
			return err
		}
	}
}

// pinEpoch lets a follower that has had no event yet tell this stream from one that replaces it.
func (s *Store) pinEpoch(ctx context.Context, key store.Key, opts *store.AfterOptions) error {
	if !opts.Follow || opts.Epoch != 0 {
		return nil
	}
	info, err := s.Stat(ctx, key)
	opts.Epoch = info.Epoch
	return err
}

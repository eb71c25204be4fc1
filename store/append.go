package store

import (
	"context"
	"fmt"
	"sync"
)

// AppendRequest adds events to a stream.
type AppendRequest struct {
	Key    Key
	Events [][]byte // at least one, unless Seal is set; an event may be empty

	// Seal ends the stream in the same atomic step.
	Seal bool

	// Options apply if this append creates the stream.
	Options StreamOptions

	// Epoch, unless zero, must be the stream's, or the append fails with
	// [ErrEventsPurged]. An append that names an epoch never creates.
	Epoch Epoch

	// ExpectedIndex, unless nil, must be the stream's next index (0 for a
	// missing stream), or the append fails with [ErrConflict].
	ExpectedIndex *int64

	// MinIndex is the index that the writer's own count gives the first event.
	// If the stream is shorter, events were lost: its floor moves up to
	// MinIndex, so that earlier cursors fail instead of reading shifted events.
	// It cannot be combined with ExpectedIndex.
	MinIndex int64

	// Producer makes a retry safe. Stores that retry by themselves fill it in
	// when it is zero.
	Producer Producer
}

// Producer identifies one append, so that it is stored once however often it
// is sent. For [RetryWindow], a stream remembers the latest stored Sequence of
// each ID: the same one again returns the first result, and a lower one fails
// with [ErrConflict]. So an ID can have one append in flight per stream.
type Producer struct {
	ID       uint64 // random; zero means no producer
	Sequence uint64 // increasing, not necessarily by one; at most [MaxIndex]
}

// AppendResult says where an append was stored.
type AppendResult struct {
	Index int64 // of the first event
	Epoch Epoch
}

// Validate reports a request that no store accepts.
func (r *AppendRequest) Validate() error {
	if err := r.Key.Validate(); err != nil {
		return err
	}
	switch {
	case len(r.Events) == 0 && !r.Seal:
		return fmt.Errorf("%w: no events to append", ErrInvalid)
	case r.ExpectedIndex != nil && r.MinIndex != 0:
		return fmt.Errorf("%w: expected index and minimum index are both set", ErrInvalid)
	case r.ExpectedIndex != nil && *r.ExpectedIndex < 0:
		return fmt.Errorf("%w: expected index is negative", ErrInvalid)
	case r.Producer.Sequence > MaxIndex:
		return fmt.Errorf("%w: producer sequence is above %d", ErrLimit, int64(MaxIndex))
	}
	if err := validateIndex("minimum index", r.MinIndex); err != nil {
		return err
	}
	if err := validateBatch(len(r.Events), func(i int) int { return len(r.Events[i]) }); err != nil {
		return err
	}
	return r.Options.Validate()
}

func validateIndex(field string, index int64) error {
	switch {
	case index < 0:
		return fmt.Errorf("%w: %s is negative", ErrInvalid, field)
	case index > MaxIndex:
		return fmt.Errorf("%w: %s is above %d", ErrLimit, field, int64(MaxIndex))
	}
	return nil
}

func validateBatch(count int, size func(int) int) error {
	if count > MaxBatchEvents {
		return fmt.Errorf("%w: %d events in one batch; the limit is %d", ErrLimit, count, MaxBatchEvents)
	}
	total := 0
	for i := range count {
		n := size(i)
		if n > MaxEventBytes {
			return fmt.Errorf("%w: an event is %d bytes; the limit is %d (16 MiB)", ErrLimit, n, MaxEventBytes)
		}
		total += n
	}
	if total > MaxBatchBytes {
		return fmt.Errorf("%w: a batch is %d bytes; the limit is %d (32 MiB)", ErrLimit, total, MaxBatchBytes)
	}
	return nil
}

// AppendOutcome is what Append would have returned for one request of a batch.
type AppendOutcome struct {
	AppendResult
	Err error
}

// Batcher is an [EventStore] that takes many independent appends more cheaply
// together than apart.
type Batcher interface {
	// AppendBatch returns one outcome per request. The requests succeed or
	// fail separately, and in no stated order.
	AppendBatch(ctx context.Context, reqs []AppendRequest) []AppendOutcome
}

// AppendBatch is [Batcher.AppendBatch] for any store.
func AppendBatch(ctx context.Context, s EventStore, reqs []AppendRequest) []AppendOutcome {
	if b, ok := s.(Batcher); ok {
		return b.AppendBatch(ctx, reqs)
	}
	out := make([]AppendOutcome, len(reqs))
	if len(reqs) == 1 {
		out[0].AppendResult, out[0].Err = s.Append(ctx, reqs[0])
		return out
	}
	var wg sync.WaitGroup
	for i := range reqs {
		wg.Go(func() { out[i].AppendResult, out[i].Err = s.Append(ctx, reqs[i]) })
	}
	wg.Wait()
	return out
}

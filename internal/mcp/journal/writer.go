package journal

import (
	"context"
	"errors"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

// ErrFenced says that another replica has taken a stream over.
var ErrFenced = errors.New("another replica has taken the stream over")

// Writer adds to one stream, and knows where it left it. It has one owner.
//
// A writer that has lost its claim is fenced by the stream itself: a seal or
// another epoch fails Append, and so does any event that it has not seen fail Update.
type Writer struct {
	Store   *Store
	Key     store.Key
	Options store.StreamOptions // for a write that creates the stream
	Epoch   store.Epoch         // zero for any, or a new one
	Next    int64

	// Sole says that whoever else adds to the stream has taken it over. Append then fails with [ErrFenced].
	Sole bool

	// Outwait, while it is live, extends the hold time for records that have no
	// other way to a client. It may be nil.
	Outwait context.Context
}

// Fit returns as many of the records as one Append takes, and at least one.
func Fit(records []schema.Record) []schema.Record {
	size := 0
	for i, rec := range records {
		size += rec.Size()
		if i > 0 && size > store.MaxBatchBytes-schema.MaxCheckpoint || i == store.MaxBatchEvents {
			return records[:i]
		}
	}
	return records
}

// Append stores records, gives each its index, and seals the stream if they end
// it. If the store has lost earlier ones, readers find a gap in their place.
func (w *Writer) Append(ctx context.Context, records []schema.Record) (store.Epoch, error) {
	req := w.request(schema.Encode(records...), schema.Ends(records))
	for i, event := range req.Events {
		records[i].Data = event[len(event)-len(records[i].Data):] // so that a message is held once
	}
	req.MinIndex, req.Producer = w.Next, w.Store.producers.Acquire(w.Key)
	defer w.Store.producers.Release(w.Key, req.Producer)
	send := w.send
	if w.Sole && w.Next > 0 {
		send = w.sendAlone
	}
	result, err := send(ctx, req)
	if err != nil {
		return 0, err
	}
	for i := range records {
		records[i].Index, records[i].Stored = result.Index+int64(i), true
	}
	w.Next = result.Index + int64(len(records))
	return result.Epoch, nil
}

func (w *Writer) send(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
	began := time.Now()
	result, err := w.Store.Append(ctx, req)
	// Past the retry window the store would no longer know a repeat.
	for IsOutage(err) && w.Outwait != nil && w.Outwait.Err() == nil && time.Since(began) < store.RetryWindow/2 {
		result, err = w.Store.Append(ctx, req)
	}
	return result, err
}

// sendAlone appends only where the writer left off. A shorter stream has been rolled back, and a longer one taken over.
func (w *Writer) sendAlone(ctx context.Context, req store.AppendRequest) (store.AppendResult, error) {
	exact := req
	exact.MinIndex, exact.ExpectedIndex = 0, new(w.Next)
	result, err := w.send(ctx, exact)
	if !errors.Is(err, store.ErrConflict) {
		return result, err
	}
	info, err := w.Store.Stat(ctx, w.Key)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return result, err
	case info.Next > w.Next:
		return result, ErrFenced
	default:
		return w.send(ctx, req)
	}
}

// Update is compare-and-append: it stores the events that decide returns, if
// any, at exactly Next. If another writer got there first, decide is called
// again with stale set, and must first catch up and move Next.
func (w *Writer) Update(ctx context.Context, decide func(stale bool) (events [][]byte, seal bool, err error)) (stored bool, err error) {
	for stale, sealed := false, false; ; stale = true {
		events, seal, err := decide(stale)
		if err != nil || len(events) == 0 {
			return false, err
		}
		req := w.request(events, seal)
		req.ExpectedIndex = new(w.Next)
		_, err = w.Store.Append(ctx, req)
		switch {
		case err == nil:
			w.Next += int64(len(events))
			return true, nil
		case errors.Is(err, store.ErrSealed) && !sealed:
			sealed = true // decide hears once how the stream ended
		case !errors.Is(err, store.ErrConflict):
			return false, err
		}
	}
}

func (w *Writer) request(events [][]byte, seal bool) store.AppendRequest {
	return store.AppendRequest{Key: w.Key, Events: events, Seal: seal, Options: w.Options, Epoch: w.Epoch}
}

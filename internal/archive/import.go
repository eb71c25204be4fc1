package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/mcp-streamd/streamd/internal/textfile"
	"github.com/mcp-streamd/streamd/store"
)

const (
	batchBytes = 256 << 10

	// Most streams are a few events, and each restore waits for a sync.
	concurrentRestores = 64
)

// Imported is the result of an import.
type Imported struct {
	Totals
	Closed  int64 // restores skipped because the store has since closed their session
	Expired int64 // events that the store's retention dropped on arrival
}

// Import restores an export into s. It is idempotent, so an import that failed
// or was interrupted is resumed by running it again. The lines before a
// damaged one are stored.
func Import(ctx context.Context, s store.EventStore, in io.Reader, progress func(Totals)) (Imported, error) {
	im := &importer{store: s, reader: newReader(textfile.NewReader(in))}
	im.running, im.ctx = errgroup.WithContext(ctx)
	im.running.SetLimit(concurrentRestores)
	err := im.read(progress)
	im.flush()
	if restoreErr := im.running.Wait(); restoreErr != nil {
		err = restoreErr
	}
	return Imported{im.reader.totals, im.closed.Load(), im.expired.Load()}, err
}

type importer struct {
	ctx     context.Context
	store   store.EventStore
	reader  *reader
	running *errgroup.Group

	closed, expired atomic.Int64

	pending   *store.RestoreRequest
	firstLine int
	bytes     int

	// The latest restore, which the next must wait for if it has the same stream.
	lastKey    store.Key
	lastStored chan bool
}

func (im *importer) read(progress func(Totals)) error {
	r := im.reader
	for im.ctx.Err() == nil {
		l, err := r.next()
		switch {
		case errors.Is(err, io.EOF) && r.ended:
			return nil
		case errors.Is(err, io.EOF) && !r.started:
			return errors.New("the input is empty")
		case errors.Is(err, io.EOF):
			return fmt.Errorf("line %d: the export stops here, before its end", r.number)
		case err != nil:
			return err
		}
		if l.Event == nil || im.bytes+len(r.event.Data) > batchBytes || len(im.pending.Events) == store.MaxBatchEvents {
			im.flush()
			im.begin()
		}
		if l.Event != nil {
			im.pending.Events, im.bytes = append(im.pending.Events, r.event), im.bytes+len(r.event.Data)
		}
		progress(r.totals)
	}
	return im.ctx.Err()
}

// begin starts a request for where the reader now is.
func (im *importer) begin() {
	r := im.reader
	if r.session == nil || r.ended {
		return
	}
	im.pending, im.firstLine = &store.RestoreRequest{Session: r.session.info()}, r.number
	if r.stream != nil {
		im.pending.Stream = r.stream.info(im.pending.Session.Key)
	}
}

func (im *importer) flush() {
	if im.pending == nil {
		return
	}
	req, number, stored := *im.pending, im.firstLine, make(chan bool, 1)
	key := req.Session.Key.Key("")
	if req.Stream != nil {
		key = req.Stream.Key
	}
	// Large events wait too, or they would pile up in memory.
	wait := im.lastStored != nil && (key == im.lastKey || im.bytes > batchBytes)
	im.pending, im.bytes = nil, 0
	if wait && !<-im.lastStored {
		// Going on would raise the stream's floor over the events that failed.
		<-im.ctx.Done()
	}
	im.lastKey, im.lastStored = key, stored

	im.running.Go(func() error {
		err := im.restore(req)
		if stored <- err == nil; err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		return nil
	})
}

func (im *importer) restore(req store.RestoreRequest) error {
	err := im.store.Restore(im.ctx, req)
	if n := int64(len(req.Events)); err == nil && n > 0 {
		// An old backup would otherwise seem to import, and leave nothing.
		var info store.StreamInfo
		if info, err = im.store.Stat(im.ctx, req.Stream.Key); errors.Is(err, store.ErrNotFound) {
			info.First, err = req.Stream.Next, nil
		}
		im.expired.Add(min(max(info.First-req.Events[0].Index, 0), n))
	}
	if errors.Is(err, store.ErrSessionClosed) {
		im.closed.Add(1)
		return nil
	}
	return err
}

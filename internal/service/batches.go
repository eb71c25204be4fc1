package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/mcp-streamd/streamd/internal/wire"
	pb "github.com/mcp-streamd/streamd/proto/streamd/v1"
	"github.com/mcp-streamd/streamd/store"
)

// Past either bound the daemon stops reading, and flow control holds the writers.
const (
	inFlightBytes   = 2 * wire.MaxMessageBytes // across all streams
	inFlightBatches = 32                       // on one stream
)

func (s *service) AppendBatches(stream pb.EventStoreService_AppendBatchesServer) error {
	ctx := stream.Context()
	token := bearerToken(ctx)
	if _, err := s.access(token); err != nil {
		return s.status(ctx, err)
	}

	// Recv cannot be interrupted, except by returning from the handler.
	batches, ended := make(chan *pb.AppendBatchesRequest), make(chan error, 1)
	go func() {
		for {
			batch, err := stream.Recv()
			if err != nil {
				ended <- err
				return
			}
			select {
			case batches <- batch:
			case <-ctx.Done():
				return
			}
		}
	}()

	var sending sync.Mutex
	var running errgroup.Group
	running.SetLimit(inFlightBatches)
	defer func() { _ = running.Wait() }() // a failed Send has already ended the call
	for {
		select {
		case <-ctx.Done():
			return s.status(ctx, ctx.Err())
		case <-s.draining.Done():
			return s.status(ctx, errDraining)
		case err := <-ended:
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		case batch := <-batches:
			if n := len(batch.GetAppends()); n > wire.MaxBatchAppends {
				return s.status(ctx, fmt.Errorf("%w: %d appends in one batch; the limit is %d", store.ErrLimit, n, wire.MaxBatchAppends))
			}
			events, err := s.access(token)
			if err != nil {
				return s.status(ctx, err)
			}
			reqs, size := decodeBatch(batch)
			if err := s.inFlight.Acquire(ctx, size); err != nil {
				return s.status(ctx, err)
			}
			id := batch.GetId()
			running.Go(func() error {
				outcomes := store.AppendBatch(ctx, events, reqs)
				s.inFlight.Release(size)
				res := &pb.AppendBatchesResponse{Id: id, Outcomes: s.encodeOutcomes(ctx, outcomes)}
				sending.Lock()
				defer sending.Unlock()
				return stream.Send(res)
			})
		}
	}
}

func decodeBatch(batch *pb.AppendBatchesRequest) (reqs []store.AppendRequest, size int64) {
	reqs = make([]store.AppendRequest, len(batch.GetAppends()))
	for i, m := range batch.GetAppends() {
		reqs[i] = wire.DecodeAppend(m)
		for _, data := range reqs[i].Events {
			size += int64(len(data))
		}
	}
	return reqs, size
}

func (s *service) encodeOutcomes(ctx context.Context, outcomes []store.AppendOutcome) []*pb.AppendOutcome {
	messages, out := make([]pb.AppendOutcome, len(outcomes)), make([]*pb.AppendOutcome, len(outcomes))
	for i, o := range outcomes {
		m := &messages[i]
		if o.Err != nil {
			kind, message := s.classify(ctx, o.Err)
			m.ErrorReason, m.ErrorMessage = kind.Reason, message
		} else {
			m.Index, m.Epoch = o.Index, uint64(o.Epoch)
		}
		out[i] = m
	}
	return out
}

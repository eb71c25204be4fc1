package resume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

// lastWrites is how long a closing handler may go on using the store.
const lastWrites = 2 * time.Second

// lifecycle owns a handler's goroutines. Its contexts end in the order given.
type lifecycle struct {
	serving, alive, storing context.Context
	drain, kill             context.CancelCauseFunc
	stopStoring             context.CancelFunc

	mu         sync.Mutex
	work       map[chan struct{}]ending // what Drain waits for
	goroutines sync.WaitGroup
}

func (l *lifecycle) begin() {
	l.storing, l.stopStoring = context.WithCancel(context.Background())
	l.alive, l.kill = context.WithCancelCause(context.Background())
	l.serving, l.drain = context.WithCancelCause(l.alive)
	l.work = map[chan struct{}]ending{}
}

// spawn runs f in a goroutine that Close waits for, unless Close has begun.
func (l *lifecycle) spawn(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alive.Err() != nil {
		return false
	}
	l.goroutines.Go(f)
	return true
}

// ending is what ends a piece of work.
type ending int

const (
	endsByItself ending = iota
	endsOnDrain
)

// track makes Drain wait until done is called.
func (l *lifecycle) track(ends ending) (done func()) {
	finished := make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.work[finished] = ends
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.work, finished)
		close(finished)
	}
}

// until returns a context that also ends, with its cause, when stage does.
func until(ctx, stage context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(stage, func() { cancel(context.Cause(stage)) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

// Ready returns nil unless the handler is draining or its store is failing.
func (h *Handler) Ready(ctx context.Context) error {
	if h.serving.Err() != nil {
		return errors.New("draining")
	}
	if err := h.store.Ping(ctx); err != nil {
		return fmt.Errorf("store: %w", err)
	}
	return nil
}

// Wait returns when the calls that are running now have ended, or ctx has.
func (h *Handler) Wait(ctx context.Context) error {
	h.mu.Lock()
	running := maps.Clone(h.work)
	h.mu.Unlock()
	for finished, ends := range running {
		if ends == endsOnDrain && h.serving.Err() == nil {
			continue
		}
		select {
		case <-finished:
		case <-ctx.Done():
			return fmt.Errorf("calls are still running: %w", ctx.Err())
		}
	}
	return nil
}

// Drain turns the handler unready, tells clients that can resume to reconnect,
// hands standalone streams over to other replicas, and then does as
// [Handler.Wait]. It closes no session.
//
// Requests that still arrive are served, so call it again once they have stopped.
func (h *Handler) Drain(ctx context.Context) error {
	h.drain(errShutdown)
	return h.Wait(ctx)
}

// Close ends the calls that are still running with an error event, and stops
// the handler's goroutines. It closes no session, nor the store.
func (h *Handler) Close() error {
	h.mu.Lock()
	h.kill(errShutdown)
	h.mu.Unlock()
	h.sweeper.stop()
	defer time.AfterFunc(lastWrites, h.stopStoring).Stop()
	h.goroutines.Wait()
	h.stopStoring()
	if h.peers != nil {
		h.peers.transport.CloseIdleConnections()
	}
	return nil
}

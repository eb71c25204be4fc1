// Package lifecycle owns a replica's goroutines, and the stages in which it stops.
package lifecycle

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
)

// lastWrites is how long a closing replica may go on using the store.
const lastWrites = 2 * time.Second

// A Stage is a part of a replica's life.
type Stage struct{ context.Context }

// Over reports whether the stage has ended.
func (s Stage) Over() bool { return s.Err() != nil }

// Carry returns a context with the values of ctx, such as its trace, that ends
// only with the stage. It is for work that outlives a request.
func (s Stage) Carry(ctx context.Context) context.Context { return carried{s.Context, ctx} }

type carried struct {
	context.Context

	values context.Context
}

// Value asks the stage first, whose only value is the one by which package context finds a cause.
func (c carried) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}

// Until returns a context that also ends, with its cause, when other does.
func Until(ctx, other context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

// Lifecycle is one replica's.
type Lifecycle struct {
	// Serving ends at a drain, Alive when Close begins, and Storing when it is done.
	Serving, Alive, Storing Stage

	drain, kill, stopStoring context.CancelCauseFunc

	workers workers

	mu   sync.Mutex
	work map[chan struct{}]Stage
}

// New returns the lifecycle of a replica that is serving.
func New() *Lifecycle {
	l := &Lifecycle{work: map[chan struct{}]Stage{}}
	l.Storing.Context, l.stopStoring = context.WithCancelCause(context.Background())
	l.Alive.Context, l.kill = context.WithCancelCause(context.Background())
	l.Serving.Context, l.drain = context.WithCancelCause(l.Alive)
	return l
}

// Go runs f in a goroutine that Close waits for, unless Close has begun.
func (l *Lifecycle) Go(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Alive.Over() {
		return false
	}
	l.Beside(f)
	return true
}

// Beside is Go for a function that Go runs, and starts f even if Close has begun.
func (l *Lifecycle) Beside(f func()) { l.workers.run(f) }

// Track makes Wait wait until done is called. Work that lasts for the Serving
// stage has no end of its own, and is waited for only once that is over.
func (l *Lifecycle) Track(lasts Stage) (done func()) {
	finished := make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.work[finished] = lasts
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.work, finished)
		close(finished)
	}
}

// Begin is Track for a request's own work. Its context also ends with the stage.
func (l *Lifecycle) Begin(ctx context.Context, lasts Stage) (_ context.Context, end func()) {
	done := l.Track(lasts)
	ctx, cancel := Until(ctx, lasts)
	return ctx, func() {
		cancel(nil)
		done()
	}
}

// Wait returns when the work that is tracked now is done, or ctx has ended.
func (l *Lifecycle) Wait(ctx context.Context) error {
	l.mu.Lock()
	running := maps.Clone(l.work)
	l.mu.Unlock()
	for finished, lasts := range running {
		if lasts == l.Serving && !lasts.Over() {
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

// Drain ends the Serving stage.
func (l *Lifecycle) Drain() { l.drain(fault.ErrShutdown) }

// Close ends every stage, and waits for the goroutines.
func (l *Lifecycle) Close() {
	l.mu.Lock()
	l.kill(fault.ErrShutdown)
	l.mu.Unlock()
	defer time.AfterFunc(lastWrites, func() { l.stopStoring(nil) }).Stop()
	l.workers.dismiss(true)
	l.workers.all.Wait()
	l.stopStoring(nil)
}

// Signal wakes whoever waits on a channel with room for one, and never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

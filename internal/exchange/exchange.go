// Package exchange calls an [http.Handler] as a client calls a server: the
// handler runs by itself, and its response is read while it is written.
package exchange

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"sync"
	"time"
)

// The ways in which a handler fails its caller.
var (
	ErrIdle    = errors.New("the server sent nothing for too long")
	ErrAborted = errors.New("the server's response broke off")
)

const (
	// window is how far a handler may write ahead of the reader.
	window = 64 << 10

	// lastWords is how long a released handler has to return by itself.
	lastWords = time.Second
)

// Response is a handler's answer. Its user must call Close or Release.
type Response struct {
	Status int
	Header http.Header

	ctx    context.Context
	cancel context.CancelCauseFunc
	unlink func() bool
	idle   time.Duration

	readable, writable chan struct{}

	mu       sync.Mutex
	started  bool
	buf      []byte
	end      error // set when the handler has returned
	released *time.Timer
}

// Do runs h and returns when it has set a status. The handler's context has
// the values of req's, and ends when that does, or when h has been silent for
// idle, unless idle is zero.
func Do(h http.Handler, req *http.Request, idle time.Duration) (*Response, error) {
	parent := req.Context()
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	r := &Response{
		ctx: ctx, cancel: cancel, idle: idle,
		unlink:   context.AfterFunc(parent, func() { cancel(context.Cause(parent)) }),
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1),
	}
	go r.run(h, req.WithContext(ctx))
	for {
		r.mu.Lock()
		started, err := r.started, r.end
		r.mu.Unlock()
		if started {
			return r, nil
		}
		if err == nil {
			err = r.wait()
		}
		if err != nil {
			r.Close()
			return nil, err
		}
	}
}

func (r *Response) run(h http.Handler, req *http.Request) {
	w := &writer{r: r, header: http.Header{}}
	end := ErrAborted
	defer func() {
		// Only a runtime error is known not to quote a payload.
		switch p := recover().(type) {
		case nil:
		case runtime.Error:
			end = fmt.Errorf("%w: panic: %w", ErrAborted, p)
		default:
			if p != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				end = fmt.Errorf("%w: panic with a %T", ErrAborted, p)
			}
		}
		r.mu.Lock()
		if r.end = end; r.ctx.Err() != nil {
			r.end = context.Cause(r.ctx)
		}
		if r.released != nil {
			r.released.Stop()
		}
		r.mu.Unlock()
		signal(r.readable)
		r.Close()
	}()
	h.ServeHTTP(w, req)
	w.WriteHeader(http.StatusOK)
	end = io.EOF
}

// wait returns nil when there may be something new to read.
func (r *Response) wait() error {
	if len(r.readable) > 0 {
		<-r.readable // without the cost of a timer
		return nil
	}
	var silence <-chan time.Time
	if r.idle > 0 {
		t := time.NewTimer(r.idle)
		defer t.Stop()
		silence = t.C
	}
	select {
	case <-r.readable:
		return nil
	case <-silence:
		r.cancel(ErrIdle)
		return ErrIdle
	case <-r.ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.end != nil {
			return nil
		}
		return context.Cause(r.ctx)
	}
}

// Read reads the body.
func (r *Response) Read(p []byte) (int, error) {
	for {
		r.mu.Lock()
		n := copy(p, r.buf)
		if r.buf = r.buf[n:]; len(r.buf) == 0 {
			r.buf = nil
		}
		err := r.end
		r.mu.Unlock()
		if n > 0 || len(p) == 0 {
			signal(r.writable)
			return n, nil
		}
		if err == nil {
			err = r.wait()
		}
		if err != nil {
			return 0, err
		}
	}
}

// Close hangs up on the handler.
func (r *Response) Close() {
	r.unlink()
	r.cancel(context.Canceled)
}

// Release discards the rest of the body and hangs up a moment later. A proxy
// that is left to read to the end can use its connection again.
func (r *Response) Release() {
	r.unlink()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == nil && r.released == nil {
		r.buf, r.released = nil, time.AfterFunc(lastWords, r.Close)
		signal(r.writable)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// writer is the handler's side of a Response.
type writer struct {
	r      *Response
	header http.Header
}

func (w *writer) Header() http.Header { return w.header }

func (w *writer) WriteHeader(status int) {
	r := w.r
	r.mu.Lock()
	defer r.mu.Unlock()
	// What a handler answers once it has been hung up on is not its answer.
	if !r.started && status >= http.StatusOK && r.ctx.Err() == nil {
		r.started, r.Status, r.Header = true, status, w.header.Clone()
		signal(r.readable)
	}
}

func (w *writer) Flush() { w.WriteHeader(http.StatusOK) }

func (w *writer) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	r, written := w.r, 0
	for r.ctx.Err() == nil {
		r.mu.Lock()
		n := len(p) - written
		if r.released == nil {
			n = min(n, window-len(r.buf))
			r.buf = append(r.buf, p[written:written+n]...)
		}
		r.mu.Unlock()
		signal(r.readable)
		if written += n; written == len(p) {
			return written, nil
		}
		select {
		case <-r.writable:
		case <-r.ctx.Done():
		}
	}
	return written, r.ctx.Err()
}

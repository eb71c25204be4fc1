package stdio

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// child is one running server.
type child struct {
	process *process
	router  router
	log     *slog.Logger
	shared  bool // it serves a caller under 2026-07-28, and so has no standalone stream

	tools toolList

	input    chan input
	exited   chan struct{}
	answered atomic.Bool // it has sent a response

	// The pool's lock guards these.
	name    string
	users   int
	used    time.Time
	idle    *time.Timer
	started bool // its first answer has been noted
	crashed bool
}

// input is lines for a child, and where to say whether any of them was written.
type input struct {
	lines   []byte
	written chan bool
}

func newChild(p *process, log *slog.Logger, shared bool) *child {
	return &child{process: p, log: log, shared: shared, input: make(chan input), exited: make(chan struct{})}
}

// serve returns when the process, and all that it started, has ended. retire is called before any exchange hears of that.
func (c *child) serve(large chan struct{}, retire func()) {
	var group sync.WaitGroup
	var stderr tail
	group.Go(func() { stderr.copy(c.process.stderr, c.log) })
	group.Go(c.write)
	read := make(chan struct{})
	go func() {
		defer close(read)
		c.read(large)
		c.process.stop() // with its output closed it can answer nothing more
	}()
	status := c.process.wait()
	retire()
	close(c.exited)
	// A descendant that was not found could keep the pipes open for ever.
	defer time.AfterFunc(stallTime, c.process.close).Stop()
	<-read
	group.Wait()
	if c.crashed {
		c.log.Warn("the server's process has ended by itself", "status", status, "stderr", stderr.String())
	}
	for _, x := range c.router.end() {
		x.fail()
		x.finish()
	}
	c.process.close()
}

// write is the one writer of the child's input, which may block for as long as the child is busy.
func (c *child) write() {
	for {
		select {
		case in := <-c.input:
			n, _ := c.process.stdin.Write(in.lines) // a child that has stopped reading is found out by its end
			in.written <- n > 0
		case <-c.exited:
			return
		}
	}
}

// tell writes messages, one to a line. The error is [fault.ErrForgotten] if the child has had none of them.
func (c *child) tell(ctx context.Context, messages ...jsonrpc.Message) error {
	in := input{written: make(chan bool, 1)}
	for _, m := range messages {
		start := len(in.lines)
		in.lines = append(append(slices.Grow(in.lines, len(m.Raw)+1), m.Raw...), '\n')
		// In JSON, a line break can only be white space.
		for i, b := range in.lines[start : len(in.lines)-1] {
			if b == '\n' || b == '\r' {
				in.lines[start+i] = ' '
			}
		}
	}
	select {
	case c.input <- in:
	case <-c.exited:
		return fault.ErrForgotten
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case written := <-in.written:
		if !written {
			return fault.ErrForgotten
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// send returns when the child has sent the exchange's first message, which it also returns.
func (c *child) send(x *exchange) (*http.Response, jsonrpc.Message, error) {
	messages := x.messages
	x.messages = nil
	if err := c.router.add(x); err != nil {
		x.finish()
		return nil, jsonrpc.Message{}, err
	}
	context.AfterFunc(x.ctx, func() { c.abandon(x) })
	if err := c.tell(x.ctx, messages...); errors.Is(err, fault.ErrForgotten) {
		c.process.stop() // which ends the exchange too
		<-c.exited
		return nil, jsonrpc.Message{}, err
	}
	select {
	case o := <-x.opened:
		return o.resp, o.first, o.err
	case <-x.ctx.Done():
		return nil, jsonrpc.Message{}, context.Cause(x.ctx)
	}
}

// abandon ends an exchange whose reader has hung up. Only revision 2026-07-28 cancels that way.
func (c *child) abandon(x *exchange) {
	waiting, found := c.router.remove(x)
	if !found {
		return
	}
	x.finish() // first, or a child that has stopped reading would count as busy for ever
	if c.shared {
		_ = c.tell(context.WithoutCancel(x.ctx), upstream.Cancellation(waiting[0].ID)) // a child that has ended needs none
	}
}

func (c *child) read(large chan struct{}) {
	lines := newLineReader(c.process.stdout, large)
	defer lines.release()
	for {
		line, err := lines.next()
		if len(bytes.TrimSpace(line.text)) > 0 {
			c.dispatch(line, large)
		}
		if err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) {
				c.log.Warn("the server's process stalled in the middle of a message")
			}
			return
		}
	}
}

func (c *child) dispatch(l line, large chan struct{}) {
	messages, _, err := jsonrpc.Parse(l.text)
	if l.cut && l.mayBeJSON() {
		c.log.Warn("a message from the server is larger than the limit")
		messages, err = []jsonrpc.Message{l.standIn()}, nil
	}
	if err != nil {
		c.log.Warn("the server's process printed a line that is not JSON-RPC", "line", excerpt(l.text))
		return
	}
	for _, m := range messages {
		if m.IsResponse() {
			c.answered.Store(true)
		}
		x, last, loose := c.router.route(m)
		if x != nil {
			delivered := c.yieldPlace(x, len(l.text), large)
			loose = !x.deliver(m, last) && !m.IsResponse()
			delivered()
		}
		if last {
			x.finish()
		}
		if loose && !c.shared {
			c.router.announce(m)
		}
	}
}

// yieldPlace breaks off a stream whose client keeps a large line waiting while other children
// have no place for theirs. In a session a line waits only for the store, and not for a client.
func (c *child) yieldPlace(x *exchange, bytes int, large chan struct{}) (stop func()) {
	if !c.shared || x.out == nil || bytes <= budget.Small {
		return func() {}
	}
	ctx, stop := context.WithCancel(x.ctx)
	go func(out *outlet) {
		for retry.Sleep(ctx, stallTime) {
			room, spare := budget.Messages.Try(ctx, 1) // if there is none, the line may be waiting for that
			room.Release()
			if spare && len(large) == cap(large) {
				c.log.Warn("a call was ended because its client is slow to read large messages, and others wait")
				_ = out.w.CloseWithError(io.ErrUnexpectedEOF)
				return
			}
		}
	}(x.out)
	return stop
}

package inbound

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
)

// negligible is a size of body that is small beside the rest of a running call.
const negligible = 1 << 10

// Owner names whoever takes turns with others for memory: the request's
// session, or else its connection.
func Owner(r *http.Request) string {
	if id := r.Header.Get(protocol.HeaderSession); id != "" {
		return id
	}
	return r.RemoteAddr
}

// ReadBody reads at most limit bytes, which the client must send within stall.
// A large body is left unread until there is room for it, or ctx ends.
func (in *Request) ReadBody(ctx context.Context, w http.ResponseWriter, limit int, stall time.Duration) (err error) {
	tooLarge := in.ContentLength > int64(limit)
	if in.Body != nil && !tooLarge {
		err = in.read(ctx, http.NewResponseController(w), http.MaxBytesReader(w, in.Body, int64(limit)), limit, stall)
		_, tooLarge = errors.AsType[*http.MaxBytesError](err)
	}
	switch {
	case tooLarge:
		return fmt.Errorf("%w of %d bytes", fault.ErrBodySize, limit)
	case err == nil, errors.Is(err, fault.ErrMemory):
		return err
	default:
		return fault.ErrBody
	}
}

// A writer without deadlines leaves slow clients to its server.
func (in *Request) read(ctx context.Context, control *http.ResponseController, body io.Reader, limit int, stall time.Duration) (err error) {
	var evicted atomic.Bool
	done := func() {}
	_ = control.SetReadDeadline(time.Now().Add(stall))
	in.Raw, err = budget.ReadAll(body, in.ContentLength, limit, func(start []byte, most int) error {
		_ = control.SetReadDeadline(time.Time{}) // the wait is not the client's doing
		err := in.take(ctx, laneOfLarge(jsonrpc.Message{Raw: start}), most)
		_ = control.SetReadDeadline(time.Now().Add(stall))
		if err != nil {
			_, _ = io.Copy(io.Discard, body) // many clients read no answer until they have sent it all
			return err
		}
		done = in.hold.AwaitPeer(budget.Patience, func() {
			evicted.Store(true)
			_ = control.SetReadDeadline(time.Now())
		})
		return nil
	})
	done()
	if evicted.Load() {
		return fmt.Errorf("%w: its body came too slowly while others waited", fault.ErrMemory)
	}
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
		in.size = len(in.Raw)
		in.hold.Shrink(in.size)
	}
	return err
}

// laneOfLarge guesses from the start of a body. [Request.Admit] checks the guess.
func laneOfLarge(start jsonrpc.Message) budget.Lane {
	if !start.Get("method").Exists() && (start.Get("result").Exists() || start.Get("error").Exists()) {
		return budget.Replies
	}
	return budget.Requests
}

// Admit waits until the body that has been read has room among those of its kind.
func (in *Request) Admit(ctx context.Context) error {
	messages := in.Messages
	if messages == nil {
		messages = jsonrpc.Messages(in.Raw)
	}
	// What running calls wait for must not wait for them to end.
	urgent := !slices.ContainsFunc(messages, func(m jsonrpc.Message) bool {
		return !m.IsResponse() && m.Method != protocol.Ping && m.Method != protocol.Cancelled
	})
	switch {
	case len(in.Raw) == 0:
		return nil
	case in.hold == nil && urgent:
		return in.take(ctx, budget.Urgent, in.size)
	case in.hold == nil:
		return in.take(ctx, budget.SmallRequests, in.size)
	case in.lane == budget.Replies && !urgent:
		defer in.hold.Release()
		return in.take(ctx, budget.Requests, in.size)
	default:
		return nil
	}
}

func (in *Request) take(ctx context.Context, lane budget.Lane, bytes int) (err error) {
	in.lane = lane
	in.hold, err = lane.Admit(ctx, bytes, min(bytes, budget.Small))
	if errors.Is(err, budget.ErrBusy) {
		return fault.ErrMemory
	}
	return err
}

// Close gives back the body's room, unless something keeps the request.
func (in *Request) Close() { in.hold.Release() }

// Share holds the body's room for work that outlives the connection.
func (in *Request) Share() *budget.Hold { return in.hold.Share() }

// Shed lets [Request.Forget] free a lone request's arguments. It takes them out
// of Raw and the messages, so from then on only [Request.Payload] has them.
// Nothing else may be using the request yet.
func (in *Request) Shed() {
	if len(in.Raw) < negligible || in.Batch || len(in.Requests) != len(in.Messages) || in.shed != nil {
		return
	}
	var brief []byte
	if len(in.Requests) == 1 {
		brief = in.Requests[0].Without("params.arguments").Raw
		if len(brief) > len(in.Raw)/2 {
			return
		}
		brief = bytes.Clone(brief)
		in.Messages[0].Raw, in.Requests[0].Raw = brief, brief
	}
	in.shed = new(atomic.Pointer[[]byte])
	in.shed.Store(new(in.Raw))
	in.Raw = brief
}

// Payload returns the body as it is to be sent on, or nil if that has been forgotten.
func (in *Request) Payload() []byte {
	if in.shed == nil {
		return in.Raw
	}
	return *in.shed.Load()
}

// Forget frees what has been shed. It is for a request that will not be sent again.
func (in *Request) Forget() {
	if in.shed == nil {
		return
	}
	in.shed.Store(new([]byte))
	kept := len(in.Raw)
	if kept < negligible {
		kept = 0 // or a body that needs the whole lane would wait for this call to end
	}
	in.hold.Shrink(kept)
}

// Opener returns a function that gives a new reader of body. Neither keeps
// what [Request.Forget] frees, though a transport keeps both while the response lasts.
func (in *Request) Opener(body []byte) func() (io.ReadCloser, error) {
	if payload := in.Payload(); in.shed == nil || len(payload) != len(body) || len(body) == 0 || &payload[0] != &body[0] {
		return func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	return func() (io.ReadCloser, error) {
		if payload := in.Payload(); payload != nil {
			return io.NopCloser(&consumer{payload}), nil
		}
		return nil, errors.New("the request's body is no longer kept")
	}
}

// consumer is a reader that lets go of its bytes when it has read them.
type consumer struct{ rest []byte }

func (c *consumer) Read(p []byte) (int, error) {
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	if len(c.rest) > 0 {
		return n, nil
	}
	c.rest = nil
	return n, io.EOF
}

package relay

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/sse"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream/sdks"
)

const (
	// reconnectAfter is the pause that a client is asked to make when it polls.
	reconnectAfter = time.Second

	// drainWait keeps a client that reconnects to a draining replica from spinning.
	drainWait = 250 * time.Millisecond

	// frameBytes is about what an event has beside its data, and keptBuffer the most room that a quiet stream keeps.
	frameBytes, keptBuffer = 80, 4 << 10
)

// Writer is one event-stream response to a client.
type Writer struct {
	// Head returns the server's headers, or nil while the response may still
	// turn out not to be a stream.
	Head func() *http.Header

	ServerRetry     *atomic.Int64 // the reconnection time that the server has set; may be nil
	Standalone      bool          // the client reconnects even without a cursor
	At              schema.Cursor // the last stored event that was sent or skipped
	Started, Failed bool

	client

	story *story.Call

	primed    bool // the client accepts events with no data
	polling   bool // and is to be told to reconnect now and then
	resumable bool // this response has given an id, and all since had one
	fresh     bool // the client's last id is not the one that it came with
	sentRetry time.Duration
	buf       []byte

	keepAlive, cut <-chan time.Time
}

// NewWriter returns a stream that cannot be resumed, with the server's headers.
func (r *Relay) NewWriter(w http.ResponseWriter, in *inbound.Request, head http.Header) *Writer {
	return &Writer{client: client{relay: r, w: w}, story: story.Of(in.Context()), Head: func() *http.Header { return &head }}
}

// NewResumable returns a session's stream, which goes on after at.
func (r *Relay) NewResumable(w http.ResponseWriter, in *inbound.Request, version string, at schema.Cursor) *Writer {
	out, client := r.NewWriter(w, in, nil), sdks.Client(in.UserAgent())
	out.At, out.primed = at, protocol.IsPrimed(version) && !r.NoPriming && !client.NoPriming
	out.polling = out.primed && !client.NoPolling && r.PollAfter > 0
	return out
}

// ComesBack reports whether a client can be expected to resume a call, given whether it has had a message of it.
func (r *Relay) ComesBack(in *inbound.Request, version string, messaged bool) bool {
	return !sdks.Client(in.UserAgent()).NoPolling && (messaged || r.NewResumable(nil, in, version, schema.Cursor{}).primed)
}

// Close must be called when the response is over.
func (e *Writer) Close() {
	if e.Started {
		e.relay.Streams.Add(-1)
	}
}

// send writes data, after the headers if it is the first.
func (e *Writer) send(data []byte, flush bool) {
	if !e.Started {
		e.Started = true
		e.relay.Streams.Add(1)
		header := e.w.Header()
		copyHeader(header, *e.Head())
		header.Set("Content-Type", protocol.MediaSSE)
		header.Set("Cache-Control", "no-cache, no-transform")
		header.Set("X-Accel-Buffering", "no")
		e.w.WriteHeader(http.StatusOK)
	}
	e.Failed = e.Failed || e.write(data, flush) != nil
}

// addLine keeps the buffer small. A long line is sent from where it lies.
func (e *Writer) addLine(buf, line []byte) []byte {
	if len(buf)+len(line) <= stallBytes {
		return append(buf, line...)
	}
	e.send(buf, false)
	e.send(line, false)
	return buf[:0]
}

// flush sends what has been added. The last flush of a response leaves its
// data to go out together with the end of the body.
func (e *Writer) flush(last bool) bool {
	e.send(e.buf, !last)
	e.buf = e.buf[:0]
	if cap(e.buf) > keptBuffer {
		e.buf = nil
	}
	return !e.Failed
}

// Prime opens a resumed response with the cursor that it resumes at.
func (e *Writer) Prime() bool {
	if e.primed {
		e.mark(0)
	} else {
		e.buf = append(e.buf, sse.KeepAlive...)
	}
	return e.flush(false)
}

// mark adds an event with the present cursor and no data.
func (e *Writer) mark(retry time.Duration) {
	e.buf, e.resumable = sse.Append(e.buf, sse.Event{ID: e.At.String(), Retry: e.retry(retry), Data: []byte{}}), true
}

// retry returns the retry field of the next event: the server's if that is
// news to the client, and otherwise ours, which may be zero.
func (e *Writer) retry(ours time.Duration) time.Duration {
	if e.ServerRetry == nil {
		return ours
	}
	theirs := time.Duration(e.ServerRetry.Load())
	if theirs == 0 || theirs == e.sentRetry && ours == 0 {
		return ours
	}
	e.sentRetry = theirs
	return theirs
}

// advance makes sure that the client leaves with another id than it came with.
func (e *Writer) advance(retry time.Duration) {
	if !e.fresh {
		e.At.Padded, e.fresh = !e.At.Padded, true
	}
	e.mark(retry)
}

// Send writes records, and reports whether the client is still there.
func (e *Writer) Send(records []schema.Record) bool {
	defer e.await(schema.HoldOf(records))()
	size := 0
	for _, rec := range records {
		size += len(rec.Data) + frameBytes
	}
	e.buf = slices.Grow(e.buf, min(size, keptBuffer))
	for _, rec := range records {
		if rec.End != "" {
			delivered := e.story.Delivering(rec.End, rec.Data)
			defer func() { delivered(!e.Failed) }()
		}
		event := sse.Event{Type: "message", Data: rec.Data}
		switch {
		case rec.Stored:
			e.At.Index, e.At.Padded, e.fresh = rec.Index, false, true
			event.ID = e.At.String()
		case rec.Index == schema.UnstoredIndex:
			event.ID = schema.Cursor{Stream: e.At.Stream, Index: rec.Index}.String()
		case rec.Kind == schema.KindFault && rec.End != "" && e.At.Stream != "":
			event.ID = schema.Cursor{Stream: e.At.Stream, Index: schema.EndIndex}.String()
		case rec.Kind == schema.KindFault && e.resumable:
			event.ID = e.At.String()
		default:
			e.resumable = false
		}
		if rec.Visible() {
			event.Retry = e.retry(0)
			e.buf, e.resumable = sse.AppendWith(e.buf, event, e.addLine), event.ID != "" && rec.Index != schema.UnstoredIndex
		} else if e.primed && event.ID != "" {
			e.mark(0)
		}
	}
	return e.flush(schema.Ends(records))
}

// Fail ends the response with an error event for each waiting request.
func (e *Writer) Fail(in *inbound.Request, waiting jsonrpc.Pending, err error) {
	e.relay.Report.Fault("stream failed", in, err)
	e.story.Failed(fault.OutcomeOf(err))
	e.resumable = e.At.Stream != "" && e.At.Index != schema.NoIndex
	e.Send(schema.FaultRecords(waiting, fault.Of(err)))
}

// SendAway ends the response so that the client reconnects, if it can.
func (e *Writer) SendAway() bool {
	if !e.Started || !e.resumable && !e.Standalone {
		return false
	}
	if e.polling {
		e.advance(reconnectAfter)
	} else if e.primed {
		e.advance(0) // some clients fail on a retry field
	}
	e.flush(true)
	e.story.SentAway()
	return true
}

// End is why [Writer.Relay] stopped.
type End int

// The ends.
const (
	SourceEnded End = iota // the channel was closed
	CallEnded              // the last event was sent
	ClientGone
	SentAway
)

// Relay sends batches until they end, the client goes, or it is time for the
// client to reconnect. poll and sent may be nil.
func (e *Writer) Relay(ctx context.Context, batches Channel, poll <-chan struct{}, sent func([]schema.Record)) End {
	if e.keepAlive == nil {
		e.keepAlive = time.Tick(e.relay.KeepAlive)
		if e.polling {
			e.cut = time.After(e.relay.PollAfter)
		}
	}
	draining := e.relay.Life.Serving.Done()
	for due := false; !e.Failed; {
		if due && len(batches) == 0 && e.SendAway() {
			return SentAway
		}
		select {
		case records, ok := <-batches:
			if !ok {
				return SourceEnded
			}
			e.Send(records)
			if sent != nil && len(records) > 0 {
				sent(records)
			}
			if schema.Ends(records) {
				return CallEnded
			}
		case <-e.keepAlive:
			e.comment()
		case <-draining:
			draining = nil
			// A client need not come back for a call, whatever its revision allows.
			if e.Standalone {
				e.cut = time.After(drainWait)
			}
		case <-e.cut:
			due = true
		case <-poll:
			due = due || e.polling
		case <-ctx.Done():
			return ClientGone
		}
	}
	return ClientGone
}

// comment keeps the connection alive, once the response is bound to be a stream.
func (e *Writer) comment() {
	if e.Head() == nil {
		return
	}
	// A connection that lasted this long must not count as a failed attempt.
	if e.primed && e.resumable && !e.fresh {
		e.advance(0)
	}
	e.buf = append(e.buf, sse.KeepAlive...)
	e.flush(false)
}

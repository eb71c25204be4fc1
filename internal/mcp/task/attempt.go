package task

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/keyed"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// attempt is one tools/call to the server. It is read first by the client's
// connection and then, once it is a task, by the task's runner.
type attempt struct {
	in     *inbound.Request
	stop   context.CancelCauseFunc
	first  *schema.Home
	reruns reruns

	// judged ends when the server has given a status, or cannot. refusal is then
	// set, unless the status was 2xx.
	judged  context.Context
	judge   context.CancelFunc
	refusal error

	// notes has the screened messages that precede the response. Its first
	// batch, which is empty, says that head is set.
	notes relay.Channel
	head  atomic.Pointer[http.Header]

	// These are set once notes is closed.
	at       schema.Home
	whole    *protocol.Answer // the screened answer, if it was not a stream
	response jsonrpc.Message  // screened; zero if err is set
	hold     *budget.Hold     // the response's room, until the attempt is stopped
	err      error
}

// try sends in to the server, at first if that is not nil and can be reached. runs is
// how often it has been run before. Only stop, or the replica's closing, hangs up.
func try(cfg *Config, in *inbound.Request, first *schema.Home, runs int) *attempt {
	ctx, stop := context.WithCancelCause(cfg.Life.Alive.Carry(in.Context()))
	judged, judge := context.WithCancel(context.Background())
	in.Share().ReleaseAfter(ctx)
	a := &attempt{in: in, stop: stop, judged: judged, judge: judge, notes: make(relay.Channel), first: first}
	request, err := cfg.Keys.Find(in)
	read := func() error { return a.join(ctx, request) }
	if request == nil {
		a.reruns.prepare(ctx, cfg, in, runs)
		read = func() error { return a.read(ctx, cfg) }
	}
	end := func(err error) {
		a.verdict(err)
		if err != nil {
			a.err = cmp.Or(context.Cause(ctx), err)
		}
		close(a.notes)
	}
	if err != nil || !cfg.Life.Go(func() { end(read()) }) {
		end(cmp.Or(err, error(fault.ErrShutdown)))
	}
	return a
}

// verdict ends judged, unless that has been done.
func (a *attempt) verdict(refusal error) {
	if a.judged.Err() == nil {
		a.refusal = refusal
		a.judge()
	}
}

func (a *attempt) read(ctx context.Context, cfg *Config) error {
	x := relay.Exchange{
		Relay: cfg.Relay, In: a.in, Runs: a.reruns.runs, Begin: a.reruns.count,
		Send: func(ctx context.Context, body []byte) (resp *upstream.Response, err error) {
			resp, a.at, err = cfg.Server.SendFirstTo(ctx, a.first, cfg.Server.Forward(a.in).Instead(body))
			if err == nil {
				a.verdict(nil)
			}
			return resp, err
		},
		NewPump: func() *relay.Pump {
			pump := cfg.Relay.NewPump(a.in)
			pump.Lone = true
			return pump
		},
	}
	whole, err := x.Open(ctx)
	switch {
	case err != nil:
		return err
	case whole != nil:
		return a.takeWhole(cfg.Relay.ScreenAnswer(a.in, *whole))
	}
	a.stream(ctx, x.Stream.Header)
	return x.Pump(ctx, a.take)
}

// join is read for a call with an idempotency key, whose run is not the task's own.
func (a *attempt) join(ctx context.Context, request *keyed.Request) error {
	j, err := request.Join(ctx, nil)
	if err != nil {
		return err
	}
	a.verdict(nil)
	defer func() { a.at = j.Home }()
	if j.Streams {
		a.stream(ctx, j.Header)
		return j.Follow(ctx, a.take)
	}
	whole, err := j.Whole(ctx)
	if err != nil {
		return err
	}
	return a.takeWhole(whole)
}

func (a *attempt) stream(ctx context.Context, header http.Header) {
	a.head.Store(&header)
	_ = a.notes.Drain(ctx) // its empty batch says that head is set
}

func (a *attempt) takeWhole(screened protocol.Answer) error {
	a.whole, a.hold, a.response = &screened, screened.Hold, responseIn(screened.Body, a.in)
	if a.response.Kind == 0 {
		return fault.ErrBroken
	}
	return nil
}

func (a *attempt) take(ctx context.Context, records []schema.Record) error {
	end := slices.IndexFunc(records, func(rec schema.Record) bool { return rec.End != "" })
	if end < 0 {
		return a.notes.Write(ctx, records)
	}
	a.hold = records[end].Hold.Share()
	a.hold.ReleaseAfter(ctx)
	err := a.notes.Write(ctx, records[:end])
	if err == nil {
		a.response = responseIn(records[end].Data, a.in)
	}
	return err
}

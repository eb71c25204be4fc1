package keyed

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// run is the one sending of a keyed call. It has an id of its own, so that no
// client's leaving or cancelling stops it for the others.
type run struct {
	route

	id      jsonrpc.ID
	version string
	writer  journal.Writer
	release func()
	free    func(context.Context) // unless nil, undoes the claim on the key
	keep    func(context.Context) // unless nil, counts a key that is not freed

	checkpoint, written schema.Checkpoint
	sent                bool

	// judged is closed when the server has given a status, or cannot. The rest are then set.
	judged  chan struct{}
	header  http.Header
	streams bool
	refusal error
}

// newRun stores a run that is yet to be sent.
func (r route) newRun(ctx context.Context, key store.Key, deferral map[string]string) (*run, error) {
	claim, release := r.Claims.Acquire()
	id := upstream.OwnID(key.Stream)
	attrs := schema.Call{Requests: waitingFor(id), Started: time.Now(), Writer: claim}.Attrs()
	maps.Copy(attrs, deferral)
	w := journal.Writer{Store: r.Store, Key: key, Options: store.StreamOptions{Attrs: attrs}, Sole: true}
	var checkpoint schema.Checkpoint
	if r.visit != nil {
		checkpoint.Home = r.visit.State().Home()
	}
	epoch, err := w.Append(ctx, []schema.Record{checkpoint.Marker()})
	if err != nil {
		release()
		return nil, err
	}
	w.Epoch, w.Options, w.Outwait = epoch, store.StreamOptions{}, r.Life.Alive
	return &run{route: r, id: id, version: r.version(), writer: w, release: release, judged: make(chan struct{}), checkpoint: checkpoint, written: checkpoint}, nil
}

func waitingFor(id jsonrpc.ID) jsonrpc.Pending {
	return jsonrpc.Pending{{Kind: jsonrpc.Request, ID: id, Method: protocol.CallTool}}
}

// start sends the request in the background.
func (r *run) start(m jsonrpc.Message, first *schema.Home) {
	body := upstream.Adopt(m, r.id).Raw
	x := r.newExchange()
	x.Send = func(ctx context.Context, _ []byte) (resp *upstream.Response, err error) {
		resp, err = r.send(ctx, r.Server.Forward(r.in).Instead(body), first)
		body = nil
		return resp, err
	}
	r.launch(func(ctx context.Context) error { return r.read(ctx, x) })
}

func (r *run) send(ctx context.Context, req upstream.Request, first *schema.Home) (resp *upstream.Response, err error) {
	if r.visit == nil {
		resp, r.checkpoint.Home, err = r.Server.SendFirstTo(ctx, first, req)
		r.sent = !fault.IsGone(err)
		return resp, err
	}
	err = r.visit.Do(ctx, func(at schema.Home) (err error) {
		r.checkpoint.Home = at
		if err := r.store(ctx, nil); err != nil { // whoever ends the run must know which server to tell
			return journal.Fault(err)
		}
		resp, err = r.visit.Send(ctx, at, req)
		r.sent = !fault.IsGone(err)
		return err
	})
	return resp, err
}

// inherit goes on with a run that another replica has left, from the server's cursor.
func (r route) inherit(call schema.Call, version string, t journal.Tenure) {
	next := &run{
		route: r, id: call.Requests[0].ID, version: version, writer: t.Writer, release: t.Release,
		checkpoint: t.Checkpoint, written: t.Checkpoint, sent: true,
	}
	next.writer.Outwait = r.Life.Alive
	x := next.newExchange()
	x.Stream = upstream.Cut(t.Checkpoint.Server)
	next.launch(func(ctx context.Context) error {
		err := next.pump(ctx, x)
		r.Report.Count(report.Takeover, err)
		return err
	})
}

// launch runs work to its end, on this goroutine if the replica is closing.
func (r *run) launch(work func(context.Context) error) {
	ctx, stop := context.WithCancel(r.Life.Alive.Carry(r.in.Context()))
	r.in.Share().ReleaseAfter(ctx)
	done, told := r.Life.Track(r.Life.Alive), story.Of(ctx)
	told.RunStarted()
	whole := func() {
		defer done()
		defer told.RunEnded("", nil)
		defer stop()
		r.Life.Go(func() { r.renew(ctx) })
		r.finish(r.Life.Storing.Carry(ctx), work(ctx))
	}
	if !r.Life.Go(whole) {
		whole()
	}
}

// renew keeps the key from expiring while its run goes on.
func (r *run) renew(ctx context.Context) {
	for key := r.writer.Key; retry.Sleep(ctx, r.renewal()); {
		r.Store.Attempt(ctx, "a running call's idempotency key was not renewed", func(ctx context.Context) error {
			_, err := r.Store.Backend.Open(ctx, key, store.StreamOptions{})
			return err
		})
	}
}

func (r *run) newExchange() *relay.Exchange {
	return &relay.Exchange{Relay: r.Relay, In: r.in, NewPump: func() *relay.Pump {
		pump := r.newPump(r.checkpoint.Home)
		pump.Waiting, pump.Lone = waitingFor(r.id), true
		if !protocol.IsModern(r.version) {
			get := upstream.Own(r.in, r.version, http.MethodGet, nil)
			get.Idle = r.Server.Idle
			pump.Resume = func(ctx context.Context, src *upstream.Stream) error {
				return r.Server.Resume(ctx, src, r.checkpoint.Home, get)
			}
		}
		return pump
	}}
}

// read returns nil once the response is stored, or the run is withdrawn.
func (r *run) read(ctx context.Context, x *relay.Exchange) error {
	whole, err := x.Open(ctx)
	refusal, refused := errors.AsType[*fault.Rejection](err)
	if !r.sent || refused && ranNothing(refusal.Answer) {
		r.withdraw(r.Life.Storing.Carry(ctx))
		r.judge(nil, false, err)
		return nil
	}
	if r.keep != nil {
		r.keep(r.Life.Storing.Carry(ctx))
	}
	switch {
	case refused:
		whole = &refusal.Answer
		// Its first client gets what the repeats will: the error, under its own id.
		r.judge(http.Header{}, false, nil)
	case err != nil:
		r.judge(http.Header{}, false, nil)
		return err
	case whole != nil:
		r.judge(whole.Header, false, nil)
	default:
		r.judge(x.Stream.Header, true, nil)
		return r.pump(ctx, x)
	}
	defer whole.Hold.Release()
	records := x.NewPump().ScreenLate(*whole)
	if failure := r.store(ctx, records); failure != nil || schema.Ends(records) {
		return failure
	}
	return cmp.Or(err, error(fault.ErrBroken))
}

func (r *run) judge(header http.Header, streams bool, refusal error) {
	r.header, r.streams, r.refusal = header, streams, refusal
	close(r.judged)
}

// ranNothing reports whether a refusal is one that servers give before a request reaches a tool.
func ranNothing(a protocol.Answer) bool {
	if a.Status == fault.ErrMemory.Status { // from a peer that had no room for it
		return jsonrpc.Message{Raw: a.Body}.Get("error.message").Str == fault.ErrMemory.Error()
	}
	if a.Status == http.StatusBadRequest {
		return slices.Contains([]int64{0, protocol.CodeParse, protocol.CodeInvalid, protocol.CodeHeader, protocol.CodeVersion}, upstream.ErrorCode(a.Body))
	}
	return slices.Contains([]int{
		http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusNotAcceptable,
		http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusTooManyRequests,
	}, a.Status)
}

func (r *run) pump(ctx context.Context, x *relay.Exchange) error {
	return x.Pump(ctx, func(ctx context.Context, records []schema.Record) error {
		if !protocol.IsModern(r.version) {
			r.checkpoint.Server = x.Stream.Bookmark()
		}
		return r.store(ctx, records)
	})
}

// unstored is a failure to store a run's records.
type unstored struct{ error }

// store appends records. With none, it stores the checkpoint if that cannot wait.
func (r *run) store(ctx context.Context, records []schema.Record) error {
	if len(records) == 0 && r.checkpoint.Outdates(r.written) {
		records = []schema.Record{{Kind: schema.KindOpen}}
	}
	for len(records) > 0 {
		part := journal.Fit(records)
		records = records[len(part):]
		r.checkpoint.Stamp(part, len(records) > 0)
		if _, err := r.writer.Append(r.Life.Storing.Carry(ctx), part); err != nil {
			return unstored{err}
		}
		r.written = r.checkpoint
		if last := part[len(part)-1]; last.End != "" {
			story.Of(ctx).RunEnded(last.End, last.Data)
		}
	}
	return nil
}

// withdraw frees the key of a call that has not run, and tells those who have joined it.
func (r *run) withdraw(ctx context.Context) {
	defer r.release()
	if r.free != nil {
		r.free(ctx)
	}
	r.Report.Background(ctx, "the repeats of a call were not told that it did not run", "", r.store(ctx, schema.FaultRecords(waitingFor(r.id), errNotRun)))
}

// finish ends a run that has no response, unless another replica has it or can go on with it.
func (r *run) finish(ctx context.Context, err error) {
	defer r.release()
	if err == nil {
		return
	}
	failure, failed := errors.AsType[unstored](err)
	if !failed {
		if r.Life.Alive.Over() {
			err = fault.ErrShutdown
		}
		last := schema.FaultRecords(waitingFor(r.id), fault.Of(err))
		r.checkpoint.Released = r.checkpoint.Continuable() && r.Server.Outlives(r.checkpoint.Home, err)
		if r.checkpoint.Released {
			last = []schema.Record{{Kind: schema.KindOpen}}
		}
		failure, failed = errors.AsType[unstored](r.store(ctx, last))
	}
	cancel := func() { r.cancel(r.checkpoint.Home, r.version, r.id) }
	switch {
	case errors.Is(failure.error, journal.ErrFenced), errors.Is(failure.error, store.ErrSealed):
	case r.checkpoint.Released:
		r.Report.Background(ctx, "a keyed call was not handed over, so its repeats wait until it is missed", "", failure.error)
	case failed:
		r.Report.Warn("a keyed call could not be stored, so its outcome is lost unless another replica has it", "", failure.error)
		r.Store.Abandon(ctx, r.writer.Key, r.checkpoint.Holder, cancel)
	default:
		r.Report.Fault("call failed", r.in, err)
		cancel()
	}
}

// cancel tells the server that a run's result is wanted no more. Without sessions, hanging up has done that.
func (r route) cancel(at schema.Home, version string, id jsonrpc.ID) {
	if at.Session != "" {
		r.Server.Cancel(at, r.in, version, id)
	}
}

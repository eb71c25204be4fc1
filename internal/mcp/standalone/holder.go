package standalone

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// holder is the one connection that copies the server's stream into the store.
type holder struct {
	*end

	at     schema.Home
	get    upstream.Request
	writer journal.Writer
	gap    pendingGap
	trail  schema.Trail // where the stored events leave the server's stream
}

// Reopen moves the stream, if a client wants it, to a restored session. Where this request cannot do
// that, as when it has cookies that the reader lacks, finish leaves it to the reader.
func (s *Streams) Reopen(ctx context.Context, v *session.Visit, at schema.Home) (finish func(isHome bool)) {
	_, needs := v.Grants()
	e := s.newEnd(v)
	declined := true // and stays so if this replica is draining
	err := e.hold(ctx, at, func(state schema.Listeners) bool {
		declined = state.Wanted && !state.Grants().Cover(schema.Grants{Cookies: needs.Cookies})
		return state.Wanted && !declined
	})
	if err != nil {
		s.Report.Warn("a restored session's standalone stream did not open", v.ID(), err)
	}
	return func(isHome bool) {
		switch {
		case declined || err != nil: // even a home that is not known to be recorded may be
			s.Life.Go(func() { e.leave(displaceHolder) })
		case !isHome:
			e.disown()
		}
	}
}

func displaceHolder(state *schema.Listeners) (found bool) {
	found, state.Holder = state.Holder != schema.Claim{}, schema.Claim{}
	return found
}

// hold makes a new end the holder, if the register allows it, and releases it
// afterwards. It returns when the server has answered, or has been slow to.
func (e *end) hold(ctx context.Context, at schema.Home, allows func(schema.Listeners) bool) error {
	if e.Life.Serving.Over() {
		e.release()
		return nil // a draining replica leaves the stream to another
	}
	var first bool
	state, won, err := e.claim(e.Life.Storing.Carry(ctx), func(state *schema.Listeners) bool {
		free := allows(*state)
		first = !state.Held && state.Stored == 0 && state.Holder == schema.Claim{} && at.Generation == 0
		state.Holder, state.Held, state.Wanted = e.me, true, true
		return free
	})
	h := &holder{
		end: e, at: at, get: e.visit.Own(http.MethodGet, nil), trail: state.Trail,
		writer: journal.Writer{Store: e.Store, Key: e.key, Next: max(state.Stored, state.Delivered) + 1, Sole: true},
	}
	opened, done := make(chan error, 1), e.Life.Track(e.Life.Serving)
	if !won || !e.Life.Go(func() { defer done(); defer e.release(); h.run(first, opened) }) {
		done()
		e.release()
		if journal.IsOutage(err) {
			e.Report.Warn("a standalone stream could not be claimed", e.visit.ID(), err)
		}
		return journal.Fault(err)
	}
	// Some servers send no headers until they have an event.
	select {
	case err = <-opened:
	case <-time.After(e.Patience):
	case <-ctx.Done():
	}
	return err
}

func (h *holder) run(first bool, opened chan<- error) {
	ctx, cancel := context.WithCancelCause(h.Life.Serving.Carry(h.visit.In.Context()))
	h.writer.Outwait, h.get.Listening = ctx, true
	h.gap.store = func() error { return h.store(ctx, []schema.Record{{Kind: schema.KindGap, Upstream: h.place("")}}) }
	h.watch(ctx, cancel)

	src, refusal := h.open(ctx, first)
	switch {
	case refusal == nil:
		opened <- nil
		h.copy(ctx, src)
	case errors.Is(refusal, fault.ErrOneListener) && h.NoRestore:
		// Keeping the claim stops others from asking again.
		opened <- nil
		_ = h.gap.flush()
		<-ctx.Done()
	default:
		h.noteEnd(ctx, "the server's standalone stream did not open", refusal)
		defer func() { opened <- refusal }()
	}
	h.gap.postpone()
	unoffered, unread := errors.Is(refusal, fault.ErrMethod), errors.Is(context.Cause(ctx), errAbsent)
	cancel(nil)
	h.leave(func(state *schema.Listeners) bool {
		mine := state.Holder == h.me
		state.Holder, state.Stored, state.Trail = schema.Claim{}, h.writer.Next-1, h.trail
		state.Wanted = !unoffered && (!unread || state.Reader != schema.Claim{})
		return mine
	})
}

// copy stores the server's messages until its stream cannot be kept open.
func (h *holder) copy(ctx context.Context, src *upstream.Stream) {
	pump, patience := h.visit.NewPump(h.at), 2*time.Second
	pump.Waiting = nil
	pump.Resume = func(ctx context.Context, src *upstream.Stream) error {
		h.gap.postpone()
		return src.Reconnect(ctx, func() error { return h.connect(ctx, src, false) })
	}
	pump.Route = func(m jsonrpc.Message) bool {
		taken := h.Answer(ctx, h.visit, m, patience)
		if !taken && patience > 0 {
			patience = 0 // a server that repeats its responses here must not hold up the stream each time
			h.Report.Warn("a response on the standalone stream answers no running call", h.visit.ID(), nil)
		}
		return taken
	}
	err := pump.Run(ctx, src, func(ctx context.Context, records []schema.Record) error {
		if len(records) == 0 {
			return nil
		}
		records[len(records)-1].Upstream = h.place(src.Cursor)
		if err := h.gap.flush(); err != nil {
			return err
		}
		err := h.store(ctx, records)
		if err == nil {
			h.trail.Earlier = h.place(src.Earlier)
		}
		return err
	})
	h.noteEnd(ctx, "the server's standalone stream broke off", err)
}

// store appends records. If some are lost, it leaves a gap that readers see.
func (h *holder) store(ctx context.Context, records []schema.Record) error {
	for len(records) > 0 {
		run := journal.Fit(records)
		switch _, err := h.writer.Append(h.Life.Storing.Carry(ctx), run); {
		case errors.Is(err, journal.ErrFenced):
			// Two holders, of which one was paused or cut off, would both store what the server replays.
			return errDisplaced
		case err != nil:
			if !errors.Is(err, store.ErrSessionClosed) {
				h.Report.Warn("messages of a standalone stream were not stored", h.visit.ID(), err)
			}
			h.writer.Next += int64(len(records))
			return err
		}
		h.trail.Reach(run[len(run)-1].Upstream)
		records = records[len(run):]
	}
	return nil
}

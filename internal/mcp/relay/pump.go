package relay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/rerun"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/sse"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// Sink is where a pump puts messages: a journal, or a client. It gets what each
// read of the server gave, which may be nothing. Their room is given back when it returns.
type Sink func(ctx context.Context, records []schema.Record) error

// Channel hands records to another goroutine.
type Channel chan []schema.Record

// Write is a [Sink]. It drains records that take room, so that their room is held until they are sent.
func (c Channel) Write(ctx context.Context, records []schema.Record) error {
	if len(records) == 0 {
		return nil
	}
	large := schema.HoldOf(records) != nil
	select {
	case c <- records:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if large {
		_ = c.Drain(ctx) // they have been handed on in any case
	}
	return nil
}

// Drain sends an empty batch, which an unbuffered channel's reader can only receive once it is done with the last.
func (c Channel) Drain(ctx context.Context) error {
	select {
	case c <- nil:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Pump reads the server's messages for one request, screens them, and hands them on.
type Pump struct {
	// Waiting are the requests whose responses end the stream. With none, it is endless.
	Waiting jsonrpc.Pending

	// Admit is set in a session. It sees each message, with the request that it
	// answers, if any, and may change its record, which is nil if the filter dropped it.
	Admit func(m, asked jsonrpc.Message, rec *schema.Record)

	// Resume, unless nil, reconnects a stream that the server has hung up on.
	Resume func(ctx context.Context, src *upstream.Stream) error

	// Route, unless nil, is offered each response to a request of another stream.
	Route func(m jsonrpc.Message) (taken bool)

	// Lone takes an error with a null id for the response to the one request.
	Lone bool

	// Runs, unless nil, turns a later run's messages into those of the client's request.
	Runs *rerun.Runs

	relay *Relay
	in    *inbound.Request

	// damaged is set by a message that may have been the response, which
	// resuming would wait for in vain.
	damaged   bool
	resumed   bool
	stray     jsonrpc.Message // the last error under an id that nobody waits for
	strayLast bool            // nothing has followed it, so it may be the response too
}

// NewPump returns a pump for the responses to in.
func (r *Relay) NewPump(in *inbound.Request) *Pump {
	return &Pump{Waiting: in.Requests, relay: r, in: in}
}

// Run returns nil when the last request has its response, and otherwise why
// the stream or the sink failed. It lets go of src.
func (p *Pump) Run(ctx context.Context, src *upstream.Stream, sink Sink) error {
	defer func() { src.Close() }()
	endless := len(p.Waiting) == 0
	for {
		messages, err := src.Next()
		records := schema.Lend(p.Screen(messages), src.Hold())
		if !endless && len(p.Waiting) == 0 {
			hold := src.Hold().Share()
			defer hold.Release()
			src.Release()
			return sink(ctx, schema.Lend(records, hold))
		}
		if endless && p.Admit != nil && errors.Is(err, fault.ErrEventSize) {
			// There is no request to fail, so an error takes the message's place.
			records, err = append(records, p.withhold(fault.NoRequest, err)), nil
		}
		if failure := sink(ctx, records); failure != nil {
			return failure
		}
		hungUp := upstream.HungUp(err)
		if hungUp && p.Resume != nil && (endless || src.Cursor != "" && !p.damaged && !p.strayLast) {
			p.resumed, err = !endless, p.Resume(ctx, src)
		}
		if err != nil && hungUp && !endless && p.stray.Kind != 0 {
			return sink(ctx, p.conclude())
		}
		if err != nil {
			return err
		}
	}
}

// conclude gives each waiting request the error that the server sent under another id.
func (p *Pump) conclude() (records []schema.Record) {
	for _, asked := range p.Waiting {
		records = append(records, p.Screen([]jsonrpc.Message{p.stray.Readdress(asked.ID)})...)
	}
	return records
}

// ScreenLate screens a whole answer whose client already has an event stream.
// Only messages can go there, and of a refusal only JSON-RPC errors.
func (p *Pump) ScreenLate(a protocol.Answer) []schema.Record {
	var stray jsonrpc.Message
	records := p.Screen(slices.DeleteFunc(messagesIn(a), func(m jsonrpc.Message) bool {
		if m.IsCodedError() && p.Waiting.Find(m.ID) < 0 {
			stray = m
			return true
		}
		return m.Kind == 0 || a.Status >= http.StatusMultipleChoices && !m.IsCodedError()
	}))
	if stray.Kind == 0 {
		return schema.Lend(records, a.Hold)
	}
	p.stray = stray
	return schema.Lend(append(records, p.conclude()...), a.Hold)
}

func messagesIn(a protocol.Answer) (messages []jsonrpc.Message) {
	if !protocol.IsEventStream(a.Header) {
		return jsonrpc.Messages(a.Body)
	}
	for events, err := sse.NewReader(bytes.NewReader(a.Body), len(a.Body)), error(nil); err == nil; {
		var read []sse.Event
		read, err = events.Read()
		for _, e := range read {
			messages = append(messages, jsonrpc.Messages(e.Data)...)
		}
	}
	return messages
}

// Screen returns what a client may see of messages: for each, the filter's
// version, nothing if the filter drops it, or an error in its place.
func (p *Pump) Screen(messages []jsonrpc.Message) (records []schema.Record) {
	for _, m := range messages {
		m, keep := p.Runs.Translate(m)
		if !keep || p.Route != nil && isOwnProgress(m) {
			continue
		}
		p.damaged = p.damaged || m.Kind == 0 || m.ID == jsonrpc.Null
		asked, ours := p.take(m)
		p.strayLast = !ours && m.IsCodedError()
		if p.strayLast {
			p.stray = m
		}
		if m.IsResponse() && !ours && p.belongsElsewhere(m) {
			continue
		}
		data, err := p.filter(m, asked.Method)
		rec := &schema.Record{Kind: schema.KindMessage, Data: data, Outcome: fault.OK}
		switch {
		case err != nil:
			*rec = p.withhold(cmp.Or(asked.ID, fault.NoRequest), err)
		case data == nil:
			rec = nil
		case m.Kind == jsonrpc.Error:
			rec.Outcome = fault.Error
		}
		if p.Admit != nil {
			p.Admit(m, asked, rec)
		}
		if rec == nil {
			continue
		}
		rec.Answers = asked.ID
		if ours && len(p.Waiting) == 0 {
			rec.End = rec.Outcome
		}
		records = append(records, *rec)
		if rec.End != "" && p.Admit != nil {
			break
		}
	}
	return records
}

// isOwnProgress reports whether a message is progress under a token that the client never gave.
func isOwnProgress(m jsonrpc.Message) bool {
	return m.Method == protocol.Progress && upstream.IsOwn(jsonrpc.ID(m.Get(upstream.PathProgressToken).Raw))
}

// belongsElsewhere reports whether a response that nobody here waits for is not
// for this client. Some servers replay other streams' responses to a resume.
func (p *Pump) belongsElsewhere(m jsonrpc.Message) bool {
	return p.Admit != nil && (p.resumed && m.Kind == jsonrpc.Result || upstream.IsOwn(m.ID) || p.Route != nil && p.Route(m))
}

func (p *Pump) take(m jsonrpc.Message) (asked jsonrpc.Message, ours bool) {
	if !m.IsResponse() {
		return asked, false
	}
	if p.Lone && m.ID == jsonrpc.Null && len(p.Waiting) == 1 {
		m.ID = p.Waiting[0].ID
	}
	return p.Waiting.Take(m.ID)
}

func (p *Pump) withhold(id jsonrpc.ID, err error) schema.Record {
	p.relay.Report.Fault("message withheld", p.in, err)
	rec := schema.FaultRecord(fault.Of(err), id)
	rec.Outcome = fault.Withheld
	return rec
}

func (p *Pump) filter(m jsonrpc.Message, answers string) (data []byte, err error) {
	limit := p.relay.Server.MaxEvent
	switch {
	case m.Kind == 0:
		return nil, fmt.Errorf("%w: %w", fault.ErrWithheld, jsonrpc.ErrEnvelope)
	case len(m.Raw) > limit:
		return nil, fault.ErrEventSize
	case p.relay.Filter == nil:
		return m.Raw, nil
	case m.Kind == jsonrpc.Result && answers == "" && p.Admit != nil:
		return nil, fmt.Errorf("%w: the filter cannot be told what this result answers", fault.ErrWithheld)
	}
	// The filter runs outside any request, where a panic would end the process.
	defer func() {
		if cause := recover(); cause != nil {
			data, err = nil, fmt.Errorf("%w: the filter panicked with a %T", fault.ErrWithheld, cause)
		}
	}()
	data, err = p.relay.Filter(p.in.Request, m.Method+answers, m.Raw)
	if err == nil && (data != nil || m.Kind != jsonrpc.Notification) {
		err = checkFiltered(m, data)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: filter: %w", fault.ErrWithheld, err)
	case len(data) > limit:
		return nil, fault.ErrEventSize
	}
	return data, nil
}

func checkFiltered(original jsonrpc.Message, data []byte) error {
	messages, batch, err := jsonrpc.Parse(data)
	if err == nil && (batch || !messages[0].ID.Matches(original.ID) || messages[0].IsResponse() != original.IsResponse()) {
		return errors.New("it changed the message's id or kind")
	}
	return err
}

// ScreenAnswer filters a response that is relayed whole.
func (r *Relay) ScreenAnswer(in *inbound.Request, a protocol.Answer) protocol.Answer {
	if r.Filter == nil || len(a.Body) == 0 {
		return a
	}
	messages, batch, err := jsonrpc.Parse(a.Body)
	if err != nil && a.Status >= http.StatusMultipleChoices && !protocol.IsEventStream(a.Header) {
		return a // an error page, not a message
	}
	records := r.NewPump(in).Screen(messages)
	if err != nil {
		r.Report.Fault("message withheld", in, fmt.Errorf("%w: %w", fault.ErrWithheld, err))
		records, batch = schema.FaultRecords(in.Requests, fault.ErrWithheld), in.Batch
		a.Header.Set("Content-Type", protocol.MediaJSON)
	}
	var kept [][]byte
	for _, rec := range records {
		kept = append(kept, rec.Data)
	}
	a.Body = jsonrpc.Join(kept, batch)
	a.Header.Del("Etag")
	return a
}

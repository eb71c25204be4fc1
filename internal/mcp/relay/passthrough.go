package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/rerun"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// endpointWait is how long a server of the old HTTP+SSE transport takes to show itself.
const endpointWait = 250 * time.Millisecond

// PassThrough relays a request that has no session. Nothing is stored, and
// hanging up reaches the server.
func (r *Relay) PassThrough(ctx context.Context, w http.ResponseWriter, in *inbound.Request) error {
	in.Shed()
	lasts, idle := r.Life.Alive, r.Server.Idle
	listening := in.Method == http.MethodGet || in.Has(protocol.Listen)
	if listening {
		// Such a stream has no end to wait for, and its client opens another.
		lasts, idle = r.Life.Serving, 0
	} else {
		defer r.Life.Track(lasts)()
	}
	sending, hangUp := lifecycle.Until(ctx, lasts)
	defer hangUp(nil)
	delivering, leave := context.WithCancel(ctx)
	defer leave()
	p := &passage{Exchange: Exchange{Relay: r, In: in}, sending: sending, idle: idle, batches: make(Channel)}
	p.Send, p.NewPump = p.sendOn, p.newPump
	p.Runs = r.Reruns.Prepare(sending, in, schema.NewName(), rerun.AskAnywhere(r.Server, in))
	whole, err := p.Open(sending)
	if whole != nil {
		r.Answer(w, in, *whole)
	}
	if whole != nil || err != nil {
		return err
	}

	out, batches := r.NewWriter(w, in, p.Stream.Header), p.batches
	defer out.Close()
	p.Begin = func(ctx context.Context, _ jsonrpc.ID, cancellations []schema.Record) error {
		return batches.Write(ctx, cancellations)
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		defer close(batches)
		err = p.Pump(delivering, p.take)
	})
	var first []schema.Record
	if in.Method == http.MethodGet {
		open := true
		select {
		case first, open = <-batches:
		case <-time.After(endpointWait):
		}
		if !open && errors.Is(err, fault.ErrOldTransport) {
			return err
		}
	}
	out.Send(first)
	end := out.Relay(ctx, batches, nil, nil)
	leave()
	if end == ClientGone {
		hangUp(nil)
	}
	reader.Wait()
	if listening && p.missed {
		out.Send([]schema.Record{{Kind: schema.KindMessage, Data: upstream.GapWarning().Raw}})
	}
	graceful := listening && (errors.Is(err, io.EOF) || lasts.Over())
	if end == SourceEnded && len(p.Waiting()) > 0 && !graceful && ctx.Err() == nil {
		out.Fail(in, p.Waiting(), err)
	}
	return nil
}

// passage is the exchange of a request that has no session.
type passage struct {
	Exchange

	sending context.Context // unlike the pump's, it ends with the replica
	idle    time.Duration
	at      schema.Home
	batches Channel
	missed  bool // the server's stream could not be resumed
}

func (p *passage) sendOn(_ context.Context, body []byte) (resp *upstream.Response, err error) {
	req := p.Relay.Server.Forward(p.In).Instead(body)
	req.Idle = p.idle
	resp, p.at, err = p.Relay.Server.SendAnywhere(p.sending, req)
	return resp, err
}

func (p *passage) newPump() *Pump {
	pump := p.Relay.NewPump(p.In)
	version := p.In.Header.Get(protocol.HeaderVersion)
	if protocol.IsModern(version) {
		return pump
	}
	// The client sees none of the server's event ids, so it could not do this itself.
	get := upstream.Own(p.In, version, http.MethodGet, nil)
	get.Idle = p.idle
	pump.Resume = func(_ context.Context, src *upstream.Stream) error {
		if src.Cursor == "" {
			return io.EOF
		}
		err := p.Relay.Server.Resume(p.sending, src, p.at, get)
		p.missed = err != nil
		return err
	}
	return pump
}

func (p *passage) take(ctx context.Context, records []schema.Record) error {
	if p.Stream.OldTransport && p.In.Method == http.MethodGet {
		p.Relay.Report.Advice.Give(fault.ErrOldTransport.Error(), "give --upstream the server's Streamable HTTP endpoint, which is often /mcp")
		return fault.ErrOldTransport
	}
	return p.batches.Write(ctx, records)
}

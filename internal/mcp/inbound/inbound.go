// Package inbound reads a client's request whole, so that it can be judged,
// sent on, and outlive its connection.
package inbound

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
)

// The ids and methods of a call must fit in the attributes of its stream.
const (
	maxBatch     = 100
	maxNameBytes = 8 << 10
)

const maxHeaderLines = 1000

// Request is a client's request. Its context keeps the values of the
// original's, but never ends.
type Request struct {
	*http.Request

	Raw      []byte // the body, but see [Request.Shed]
	Batch    bool
	Messages []jsonrpc.Message
	Requests jsonrpc.Pending // the messages that expect a response

	// Caller is who sent a request with no session, if the server serves each caller apart. It may hold a credential.
	Caller string

	hold *budget.Hold // the room that the body takes
	size int          // of the body as it came, which Raw keeps in memory even once it is trimmed
	lane budget.Lane
	shed *atomic.Pointer[[]byte] // the body, once [Request.Shed] has taken it out of the rest
}

// New returns the request with its body still unread, and with the values of ctx.
func New(ctx context.Context, r *http.Request) *Request {
	in := &Request{Request: r.Clone(context.WithoutCancel(ctx))}
	protocol.StripHopByHop(in.Header)
	delete(in.Header, "Expect")
	return in
}

// CheckHeaderCount refuses many short header lines, which take forty times their size in memory.
func (in *Request) CheckHeaderCount() error {
	lines := 0
	for _, values := range in.Header {
		lines += len(values)
	}
	if lines > maxHeaderLines {
		return fault.ErrHeaderCount
	}
	return nil
}

// Bodiless returns the request without its body, for work that needs only its headers and may long outlast it.
func (in *Request) Bodiless() *Request { return &Request{Request: in.Request, Caller: in.Caller} }

// Parse finds the messages in the body.
func (in *Request) Parse() (err error) {
	in.Messages, in.Batch, err = jsonrpc.Parse(in.Raw)
	switch {
	case errors.Is(err, jsonrpc.ErrSyntax):
		return fault.ErrParse
	case err != nil:
		return fmt.Errorf("%w: %w", fault.ErrEnvelope, err)
	case !in.Batch:
		in.Raw = in.Messages[0].Raw
	}
	names := 0
	for _, m := range in.Messages {
		if m.Kind == jsonrpc.Request {
			in.Requests = append(in.Requests, m)
			names += len(m.ID) + len(m.Method)
		}
	}
	if len(in.Messages) > maxBatch || names > maxNameBytes {
		return fault.ErrBatchSize
	}
	return nil
}

// Replace puts m in the place of a body that is one request. Nothing else may be using the request yet.
func (in *Request) Replace(m jsonrpc.Message) { in.Raw, in.Messages[0], in.Requests[0] = m.Raw, m, m }

// Has reports whether any of the messages has the method.
func (in *Request) Has(method string) bool {
	return slices.ContainsFunc(in.Messages, func(m jsonrpc.Message) bool { return m.Method == method })
}

type removedKey struct{}

// ForRemovedServer marks a request to a server that only finishes its calls.
func ForRemovedServer(ctx context.Context) context.Context {
	return context.WithValue(ctx, removedKey{}, true)
}

// ComesTooLate reports whether the request would start work on such a server.
func (in *Request) ComesTooLate() bool {
	return len(in.Requests) > 0 && in.Context().Value(removedKey{}) != nil
}

// Derive returns a request for m with in's credentials, and with mirrors in
// place of the headers that described in's own message.
func (in *Request) Derive(m jsonrpc.Message, mirrors http.Header) *Request {
	out := &Request{Request: in.Clone(in.Context()), Raw: m.Raw, Messages: []jsonrpc.Message{m}, Requests: jsonrpc.Pending{m}, Caller: in.Caller}
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool {
		return strings.HasPrefix(name, "Mcp-") && name != protocol.HeaderVersion || strings.HasSuffix(name, protocol.HeaderKey)
	})
	maps.Copy(out.Header, mirrors)
	out.Method = http.MethodPost
	out.Header.Set(protocol.HeaderMethod, m.Method)
	out.Header.Set("Accept", protocol.MediaBoth)
	out.Header.Set("Content-Type", protocol.MediaJSON)
	return out
}

// Lone returns the request, with its arguments, if the body is one request and nothing else.
func (in *Request) Lone() (m jsonrpc.Message, ok bool) {
	if in.Batch || len(in.Requests) != 1 {
		return m, false
	}
	m = in.Requests[0]
	m.Raw = in.Payload()
	return m, true
}

// CheckHeaders holds a request to the headers that a gateway may have routed or judged it by.
func (in *Request) CheckHeaders(name string) error {
	if err := in.CheckMethodHeader(); err != nil {
		return err
	}
	if given, ok := in.Mirrored(protocol.HeaderName); !ok || given != name {
		return fault.ErrNameHeader
	}
	return nil
}

// Mirrored decodes a header that repeats a value of the body. It is false if the header is missing, repeated or malformed.
func (in *Request) Mirrored(header string) (string, bool) {
	values := in.Header.Values(header)
	if len(values) != 1 {
		return "", false
	}
	if inner, ok := strings.CutPrefix(values[0], "=?base64?"); ok && strings.HasSuffix(inner, "?=") {
		given, err := base64.StdEncoding.DecodeString(strings.TrimSuffix(inner, "?="))
		return string(given), err == nil
	}
	return values[0], true
}

// CheckMethodHeader is [Request.CheckHeaders] for a method that names nothing.
func (in *Request) CheckMethodHeader() error {
	if values := in.Header.Values(protocol.HeaderMethod); len(values) != 1 || values[0] != in.Requests[0].Method {
		return fault.ErrMethodHeader
	}
	return nil
}

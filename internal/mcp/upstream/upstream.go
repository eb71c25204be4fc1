// Package upstream sends requests to the MCP server, wherever that is, and
// says what its answers mean.
package upstream

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

// Upstream is one way to reach a server.
type Upstream interface {
	// Send returns the response, whatever its status. Its body ends with ctx.
	// The error is [fault.ErrUnreachable] only if the request was not sent.
	Send(ctx context.Context, to schema.Home, req Request) (*http.Response, error)
}

// OnDemand is an upstream whose servers run only while they are used, and check no credentials.
// So nothing but a client's own request is a reason to restore a session.
type OnDemand interface {
	Upstream
	StartsOnDemand()
}

// Request is a request to the server, made with a client's headers.
type Request struct {
	From   *inbound.Request
	Method string
	Body   []byte
	Cursor string        // the server's own event id
	Idle   time.Duration // how long the server may be silent; zero for no limit

	// Listening marks the standalone stream, which a draining peer ends.
	Listening bool

	// own marks a request that streamd made up, in the given revision.
	own     bool
	version string

	probe bool // it does no work, so a refusal cannot be its own result
}

// Own returns a request of streamd's own, which has only the client's credentials.
func Own(from *inbound.Request, version, method string, body []byte) Request {
	return Request{From: from, Method: method, Body: body, own: true, version: version}
}

// IsOwn reports whether streamd made the request up, so that no client reads its stream.
func (out Request) IsOwn() bool { return out.own }

// IsNotice reports whether the request has only answers and notifications, which start no work.
func (out Request) IsNotice() bool {
	return out.Method == http.MethodPost && !slices.ContainsFunc(jsonrpc.Messages(out.Body), func(m jsonrpc.Message) bool { return m.Kind == jsonrpc.Request })
}

// Instead returns the request with another body, unless that is nil.
func (out Request) Instead(body []byte) Request {
	if body != nil {
		out.Body = body
	}
	return out
}

func (out Request) revision() string {
	return cmp.Or(out.version, out.From.Header.Get(protocol.HeaderVersion))
}

const ownPrefix = "streamd-"

// IsOwn reports whether id is that of an [OwnMessage].
func IsOwn(id jsonrpc.ID) bool {
	text, _ := id.Text()
	name, own := strings.CutPrefix(text, ownPrefix)
	return own && schema.IsName(name)
}

// OwnMessage returns a request with an id that no client has used.
func OwnMessage(method, params string) jsonrpc.Message {
	return jsonrpc.NewRequest(OwnID(schema.NewName()), method, params)
}

// OwnID returns the id of streamd's own that goes with a name.
func OwnID(name string) jsonrpc.ID { return jsonrpc.StringID(ownPrefix + name) }

// Where a request has its progress token, and where progress repeats it.
const (
	PathToken         = "params._meta.progressToken"
	PathProgressToken = "params.progressToken"
)

// Adopt returns a client's request with id as both its id and its progress token, if it has one.
func Adopt(m jsonrpc.Message, id jsonrpc.ID) jsonrpc.Message {
	if m.Get(PathToken).Exists() {
		m = m.With(PathToken, string(id))
	}
	return m.WithID(id)
}

// Cancellation returns the notification that cancels a request.
func Cancellation(id jsonrpc.ID) jsonrpc.Message {
	return jsonrpc.NewRequest("", protocol.Cancelled, `{"requestId":`+string(id)+`}`)
}

// NewPing returns a ping of streamd's own, and its id.
func NewPing(from *inbound.Request, version string) (Request, jsonrpc.ID) {
	m := OwnMessage(protocol.Ping, "")
	return Own(from, version, http.MethodPost, m.Raw), m.ID
}

type instanceKey struct{}

// Instance returns the instance that a request from [Request.HTTP] is for.
func Instance(r *http.Request) string {
	name, _ := r.Context().Value(instanceKey{}).(string)
	return name
}

// HTTP returns the request as if its client had sent it to that home.
func (out Request) HTTP(ctx context.Context, to schema.Home) *http.Request {
	req := out.From.WithContext(context.WithValue(ctx, instanceKey{}, to.Instance))
	const added = 5 // headers, here and by a proxy
	req.Header, req.URL = make(http.Header, len(req.Header)+added), new(*req.URL)
	maps.Copy(req.Header, out.From.Header)
	req.Method, req.ContentLength, req.TransferEncoding = out.Method, int64(len(out.Body)), nil
	req.Body, req.GetBody = http.NoBody, nil
	header := req.Header
	delete(header, "Content-Length")
	header["Accept-Encoding"] = []string{"identity"}
	if out.own {
		maps.DeleteFunc(header, func(name string, _ []string) bool {
			return strings.HasPrefix(name, "Mcp-") || strings.HasPrefix(name, "Content-") || strings.HasSuffix(name, protocol.HeaderKey)
		})
		header.Set("Accept", protocol.MediaBoth)
		setHeader(header, protocol.HeaderVersion, out.version)
	}
	setHeader(header, protocol.HeaderSession, to.Session)
	setHeader(header, protocol.HeaderCursor, out.Cursor)
	if len(out.Body) == 0 {
		return req
	}
	open := out.From.Opener(out.Body)
	req.Body, _ = open() // fails only once the server has answered
	if out.own {
		header.Set("Content-Type", protocol.MediaJSON)
	}
	// This lets a transport try again if it had written nothing. With an
	// idempotency key it would also repeat a request that may have run.
	if header[protocol.HeaderKey] == nil && header["X-"+protocol.HeaderKey] == nil {
		req.GetBody = open
	}
	return req
}

func setHeader(header http.Header, name, value string) {
	if value == "" {
		header.Del(name)
	} else {
		header.Set(name, value)
	}
}

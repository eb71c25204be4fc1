// Package mcptest has the two ends of an MCP conversation for tests: a client
// that shows the wire, and servers whose tools a test can hold and release.
package mcptest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// Patience is how long a test waits for something that must happen.
const Patience = 60 * time.Second

// Client is a session as a client holds it. Copies can use other replicas.
type Client struct {
	T       testing.TB
	URL     string
	Version string // default 2025-11-25
	Session string
	Header  http.Header
	TLS     *tls.Config
	Dial    func(ctx context.Context, network, addr string) (net.Conn, error) // default TCP

	Patience time.Duration // for each request; default [Patience]
}

// On returns the same session at another URL.
func (c Client) On(url string) Client {
	c.URL = url
	return c
}

// With returns the same session with one more header.
func (c Client) With(name, value string) Client {
	if c.Header = c.Header.Clone(); c.Header == nil {
		c.Header = http.Header{}
	}
	c.Header.Set(name, value)
	return c
}

func (c Client) version() string { return cmp.Or(c.Version, "2025-11-25") }

// Hello sends initialize.
func (c Client) Hello() *Reply {
	c.T.Helper()
	return c.Post(Request("0", "initialize",
		`{"protocolVersion":"`+c.version()+`","capabilities":{"elicitation":{}},"clientInfo":{"name":"test","version":"1"}}`))
}

// Initialize completes a handshake.
func (c Client) Initialize() Client {
	c.T.Helper()
	r := c.Hello().Want(http.StatusOK)
	r.Result()
	if c.Session = r.Header.Get("Mcp-Session-Id"); c.Session == "" {
		c.T.Fatal("initialize gave no session id")
	}
	c.Post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`).Want(http.StatusAccepted).Close()
	return c
}

// Request returns a JSON-RPC request. id and params are JSON.
func Request(id, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":%q,"params":%s}`, id, method, params)
}

// ToolCall returns a tools/call that asks for progress.
func ToolCall(id, tool, arguments string) string {
	return Request(id, "tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":{"progressToken":"p"}}`, tool, arguments))
}

// Call calls a tool.
func (c Client) Call(id, tool, arguments string) *Reply {
	c.T.Helper()
	return c.Post(ToolCall(id, tool, arguments))
}

// Cancel cancels a request.
func (c Client) Cancel(id string) {
	c.T.Helper()
	c.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `}}`).Want(http.StatusAccepted).Close()
}

// Post sends a body.
func (c Client) Post(body string) *Reply {
	c.T.Helper()
	return c.Do(http.MethodPost, body)
}

// Get opens the standalone stream, or resumes from a cursor.
func (c Client) Get(cursor string) *Reply {
	c.T.Helper()
	if cursor != "" {
		c = c.With("Last-Event-ID", cursor)
	}
	return c.Do(http.MethodGet, "")
}

// Do sends a request on a connection of its own.
func (c Client) Do(method, body string) *Reply {
	c.T.Helper()
	r, err := c.Try(method, body)
	if err != nil {
		c.T.Fatal(err)
	}
	return r
}

// Try is Do for other goroutines than the test's.
func (c Client) Try(method, body string) (*Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Patience, Patience))
	c.T.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, c.URL, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	req.Header.Set("Mcp-Protocol-Version", c.version())
	if c.Session != "" {
		req.Header.Set("Mcp-Session-Id", c.Session)
	}
	for name, values := range c.Header {
		req.Header[name] = values
	}
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: c.TLS, DialContext: c.Dial}
	resp, err := transport.RoundTrip(req) //nolint:bodyclose // cancel does
	if err != nil {
		return nil, err
	}
	r := &Reply{t: c.T, Status: resp.StatusCode, Header: resp.Header, Close: cancel}
	r.body = bufio.NewReader(io.TeeReader(resp.Body, &r.Wire))
	return r, nil
}

// Reply is a response that is read as a test asks for it.
type Reply struct {
	Status int
	Header http.Header
	Wire   bytes.Buffer // all that has been read
	Cursor string       // the last id of a dispatched event
	Close  func()       // hangs up

	t       testing.TB
	body    *bufio.Reader
	afterCR bool
}

// Event is a dispatched event.
type Event struct {
	ID    string // its own id field
	Retry string
	Data  string
}

// Get returns a value of the event's JSON.
func (e Event) Get(path string) gjson.Result { return gjson.Get(e.Data, path) }

// Want fails the test unless the status is as given.
func (r *Reply) Want(status int) *Reply {
	r.t.Helper()
	if r.Status != status {
		if !r.IsStream() {
			r.Body()
		}
		r.t.Fatalf("status %d, want %d: %s", r.Status, status, &r.Wire)
	}
	return r
}

// IsStream reports whether the response is an event stream.
func (r *Reply) IsStream() bool { return r.Header.Get("Content-Type") == "text/event-stream" }

// Body reads to the end, and returns the whole body.
func (r *Reply) Body() string {
	r.t.Helper()
	if _, err := io.Copy(io.Discard, r.body); err != nil {
		r.t.Fatalf("read the body: %v", err)
	}
	return r.Wire.String()
}

func (r *Reply) line() (string, error) {
	var line []byte
	for {
		b, err := r.body.ReadByte()
		skip := r.afterCR && b == '\n'
		r.afterCR = b == '\r'
		switch {
		case err != nil:
			return "", err
		case skip:
		case b == '\r' || b == '\n':
			return string(line), nil
		default:
			// Under the race detector, a long line is too slow to read a byte at a time.
			rest, _ := r.body.Peek(r.body.Buffered())
			rest, _, _ = bytes.Cut(rest, []byte("\n"))
			rest, _, _ = bytes.Cut(rest, []byte("\r"))
			line = append(append(line, b), rest...)
			_, _ = r.body.Discard(len(rest))
		}
	}
}

// Next returns the next event that a WHATWG EventSource would dispatch, or
// false at the stream's clean end. It shares no code with the product's parser.
func (r *Reply) Next() (Event, bool) {
	r.t.Helper()
	var e Event
	for {
		line, err := r.line()
		if err == io.EOF { //nolint:errorlint // bufio returns it bare
			return Event{}, false
		} else if err != nil {
			r.t.Fatalf("read an event: %v, after:\n%.4000s", err, &r.Wire)
		}
		name, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimPrefix(value, " "); {
		case line == "" && e.Data != "":
			e.Data = strings.TrimSuffix(e.Data, "\n")
			r.Cursor = cmp.Or(e.ID, r.Cursor)
			return e, true
		case line == "":
			e = Event{}
		case name == "data":
			e.Data += value + "\n"
		case name == "id":
			e.ID = value
		case name == "retry":
			e.Retry = value
		}
	}
}

// Message returns the next event that has data.
func (r *Reply) Message() Event {
	r.t.Helper()
	for {
		e, ok := r.Next()
		if !ok {
			r.t.Fatalf("the stream ended early:\n%.4000s", &r.Wire)
		}
		if e.Data != "" {
			return e
		}
	}
}

// Primed reads the priming event and returns its id.
func (r *Reply) Primed() string {
	r.t.Helper()
	e, _ := r.Want(http.StatusOK).Next()
	if e.ID == "" || e.Data != "" {
		r.t.Fatalf("the response does not open with a priming event:\n%.4000s", &r.Wire)
	}
	return e.ID
}

// Rest returns the remaining messages, whatever the response's form.
func (r *Reply) Rest() []Event {
	r.t.Helper()
	if !r.IsStream() {
		return []Event{{Data: r.Body()}}
	}
	var messages []Event
	for e, ok := r.Next(); ok; e, ok = r.Next() {
		if e.Data != "" {
			messages = append(messages, e)
		}
	}
	return messages
}

// Result reads to the end, which must be a result, and returns its text if it has one.
func (r *Reply) Result() string {
	r.t.Helper()
	rest := r.Want(http.StatusOK).Rest()
	if len(rest) == 0 || !rest[len(rest)-1].Get("result").Exists() {
		r.t.Fatalf("no result:\n%.4000s", &r.Wire)
	}
	return rest[len(rest)-1].Get("result.content.0.text").Str
}

// Expect reads to the end, and compares the messages with a [Summary].
func (r *Reply) Expect(want string) []Event {
	r.t.Helper()
	rest := r.Rest()
	if got := Summary(rest...); got != want {
		r.t.Fatalf("got %q, want %q; status %d:\n%.4000s", got, want, r.Status, &r.Wire)
	}
	return rest
}

// Summary gives each message as a word: "3" for progress, "result(7)" and
// "error(7,-32603)" with the id as spelled, "gap" for streamd's warning,
// any other log message's data, or the method.
func Summary(messages ...Event) string {
	words := make([]string, len(messages))
	for i, m := range messages {
		switch {
		case !gjson.Valid(m.Data):
			words[i] = "invalid"
		case m.Get("result").Exists():
			words[i] = fmt.Sprintf("result(%s)", m.Get("id").Raw)
		case m.Get("error").Exists():
			words[i] = fmt.Sprintf("error(%s,%s)", m.Get("id").Raw, m.Get("error.code").Raw)
		case m.Get("params.logger").Str == "streamd" && m.Get("params.level").Str == "warning":
			words[i] = "gap"
		default:
			words[i] = cmp.Or(m.Get("params.progress").Raw, m.Get("params.data").Str, m.Get("method").Str)
		}
	}
	return strings.Join(words, " ")
}

// Take reads as many messages as want has words, and compares them with it.
func (r *Reply) Take(want string) *Reply {
	r.t.Helper()
	r.Want(http.StatusOK)
	var got []Event
	for range strings.FieldsSeq(want) {
		got = append(got, r.Message())
	}
	if Summary(got...) != want {
		r.t.Fatalf("got %q, want %q:\n%.4000s", Summary(got...), want, &r.Wire)
	}
	return r
}

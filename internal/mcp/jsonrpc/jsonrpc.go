// Package jsonrpc reads the envelope of JSON-RPC messages and leaves their
// bytes alone, so that a relay can pass them on exactly as they came.
package jsonrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// The ways in which input is refused. Their text never quotes the input.
var (
	ErrSyntax   = errors.New("not valid JSON")
	ErrEnvelope = errors.New("not a JSON-RPC message")
)

// Kind is what a message is. The zero Kind is a message that could not be read.
type Kind int

// The kinds of message.
const (
	Request Kind = iota + 1
	Notification
	Result
	Error
)

// ID is a request id as it was spelled: a JSON string or number, or null.
type ID string

// Null is the id of an error that answers no particular request.
const Null ID = "null"

// StringID returns the id that is the string s.
func StringID(s string) ID { return ID(Quote(s)) }

// Text returns the value of an id that is a string.
func (id ID) Text() (string, bool) {
	v := gjson.Parse(string(id))
	return v.Str, v.Type == gjson.String
}

// Valid reports whether id is exactly one JSON string or number.
func (id ID) Valid() bool {
	v := gjson.Parse(string(id))
	return (v.Type == gjson.String || v.Type == gjson.Number) && v.Raw == string(id) && json.Valid([]byte(id))
}

// Matches reports whether other may be a peer's echo of id. Peers decode ids,
// which respells strings and rounds numbers to a float64.
func (id ID) Matches(other ID) bool {
	if id == other {
		return true
	}
	a, b := gjson.Parse(string(id)), gjson.Parse(string(other))
	return a.Type == b.Type && a.Str == b.Str && a.Num == b.Num
}

// Canonical returns a text that is the same for all the ids that match.
func (id ID) Canonical() string {
	v := gjson.Parse(string(id))
	return fmt.Sprint(v.Type, v.Num, v.Str)
}

// Message is one JSON-RPC message.
type Message struct {
	Raw    []byte
	Kind   Kind
	ID     ID     // empty for a notification
	Method string // empty for a response
}

// IsResponse reports whether m is a result or an error.
func (m Message) IsResponse() bool { return m.Kind == Result || m.Kind == Error }

// IsCodedError reports whether m is an error that a client could be given under any id.
func (m Message) IsCodedError() bool {
	return m.Kind == Error && m.Get("error.code").Type == gjson.Number
}

// Get returns the value at a path of member names joined by dots.
func (m Message) Get(path string) gjson.Result { return gjson.GetBytes(m.Raw, path) }

// With sets the JSON value at a path. If a value on the way cannot have
// members, the message stays as it is.
func (m Message) With(path, value string) Message {
	if raw, err := sjson.SetRawBytes(m.Raw, path, []byte(value)); err == nil {
		m.Raw = raw
	}
	return m
}

// Without removes the value at a path.
func (m Message) Without(path string) Message {
	if raw, err := sjson.DeleteBytes(m.Raw, path); err == nil {
		m.Raw = raw
	}
	return m
}

// Answers reports whether m is the response to a lone request with that id. An
// error with a null id is, since its sender could not read the request's.
func (m Message) Answers(id ID) bool { return m.IsResponse() && (m.ID.Matches(id) || m.ID == Null) }

// Messages is [Parse] for what a server sent. Blank data has none, and data
// that cannot be parsed is one zero Message.
func Messages(data []byte) []Message {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	messages, _, err := Parse(data)
	if err != nil {
		return make([]Message, 1)
	}
	return messages
}

// Parse reads one message or a batch. The messages share data's memory.
func Parse(data []byte) (messages []Message, batch bool, err error) {
	data = bytes.Trim(bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")), " \t\r\n")
	if !isValid(data) {
		return nil, false, ErrSyntax
	}
	// ParseBytes would copy the data. No string that is cut from it outlives this call.
	root := gjson.Parse(unsafe.String(unsafe.SliceData(data), len(data)))
	if !root.IsArray() {
		m, err := envelope(root, data)
		if err != nil {
			return nil, false, err
		}
		return []Message{m}, false, nil
	}
	err = fmt.Errorf("%w: the batch is empty", ErrEnvelope)
	root.ForEach(func(_, item gjson.Result) bool {
		var m Message
		m, err = envelope(item, data[item.Index:item.Index+len(item.Raw)])
		messages = append(messages, m)
		return err == nil
	})
	if err != nil {
		return nil, true, err
	}
	return messages, true, nil
}

// isValid uses the quicker check, which recurses without limit, only where data is too short to nest deeper than the other allows.
func isValid(data []byte) bool {
	const maxDepth = 10000
	if len(data) <= maxDepth {
		return gjson.ValidBytes(data)
	}
	return json.Valid(data)
}

func envelope(object gjson.Result, raw []byte) (Message, error) {
	if !object.IsObject() {
		return Message{}, fmt.Errorf("%w: it is not an object", ErrEnvelope)
	}
	// Decoders disagree on repeated members and on case, so a message with
	// either could mean one thing here and another to the server.
	names := [...]string{"id", "method", "result", "error", "params"}
	var members [len(names)]gjson.Result
	ambiguous := false
	object.ForEach(func(key, value gjson.Result) bool {
		for i, name := range names {
			if len(key.Str) >= len(name) && strings.EqualFold(key.Str, name) {
				ambiguous = key.Str != name || members[i].Exists()
				members[i] = value
			}
		}
		return !ambiguous
	})
	if ambiguous {
		return Message{}, fmt.Errorf("%w: a member is repeated or in the wrong case", ErrEnvelope)
	}
	return classify(raw, members[0], members[1], members[2], members[3])
}

func classify(raw []byte, id, method, result, failure gjson.Result) (Message, error) {
	m := Message{Raw: raw, ID: ID(strings.Clone(id.Raw)), Method: strings.Clone(method.Str)}
	named := id.Type == gjson.String || id.Type == gjson.Number
	switch {
	case !named && id.Type != gjson.Null && (m.Method != "" || !failure.IsObject()):
		return Message{}, fmt.Errorf("%w: its id is not a string or a number", ErrEnvelope)
	case m.Method != "" && named:
		m.Kind = Request
	case m.Method != "":
		m.Kind, m.ID = Notification, ""
	case failure.Type != gjson.Null:
		if m.Kind = Error; !named {
			m.ID = Null
		}
	case result.Exists() && named:
		m.Kind = Result
	default:
		return Message{}, fmt.Errorf("%w: it has no method, result or error", ErrEnvelope)
	}
	return m, nil
}

// Join is the inverse of [Parse]. Unless batch is set there must be at most one message.
func Join(messages [][]byte, batch bool) []byte {
	if len(messages) == 0 {
		return nil
	}
	if !batch {
		return messages[0]
	}
	return slices.Concat([]byte("["), bytes.Join(messages, []byte(",")), []byte("]"))
}

// NewError returns an error response.
func NewError(id ID, code int, text string) Message {
	raw := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`, id, code, Quote(text))
	return Message{Raw: raw, Kind: Error, ID: id}
}

// Readdress returns an error as the response to the request with that id.
func (m Message) Readdress(id ID) Message {
	return Message{Raw: fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":%s}`, id, m.Get("error").Raw), Kind: Error, ID: id}
}

// NewResult returns a response with a result, which is JSON.
func NewResult(id ID, result []byte) Message {
	return Message{Raw: fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":%s}`, id, result), Kind: Result, ID: id}
}

// NewRequest returns a request, or a notification if id is empty. params is
// JSON, or empty.
func NewRequest(id ID, method, params string) Message {
	m := Message{Raw: []byte(`{"jsonrpc":"2.0"`), Kind: Notification, ID: id, Method: method}
	if id != "" {
		m.Kind, m.Raw = Request, fmt.Appendf(m.Raw, `,"id":%s`, id)
	}
	m.Raw = fmt.Appendf(m.Raw, `,"method":%s`, Quote(method))
	if params != "" {
		m.Raw = fmt.Appendf(m.Raw, `,"params":%s`, params)
	}
	m.Raw = append(m.Raw, '}')
	return m
}

// Sibling returns a request with m's id and only its _meta, which says who the client is.
func (m Message) Sibling(method string) Message {
	if meta := m.Get("params._meta"); meta.Exists() {
		return NewRequest(m.ID, method, `{"_meta":`+meta.Raw+`}`)
	}
	return NewRequest(m.ID, method, "{}")
}

// WithID returns m under another id.
func (m Message) WithID(id ID) Message {
	m = m.With("id", string(id))
	m.ID = id
	return m
}

// Quote returns s as a JSON string.
func Quote(s string) string { return string(gjson.AppendJSONString(nil, s)) }

// Pending is the requests of a call that have no response yet.
type Pending []Message

// Find returns the place of the request with that id, or -1.
func (p Pending) Find(id ID) int {
	if i := slices.IndexFunc(p, func(m Message) bool { return m.ID == id }); i >= 0 {
		return i
	}
	return slices.IndexFunc(p, func(m Message) bool { return m.ID.Matches(id) })
}

// Take removes and returns the request with that id. Copies of p keep it.
func (p *Pending) Take(id ID) (Message, bool) {
	i := p.Find(id)
	if i < 0 {
		return Message{}, false
	}
	m := (*p)[i]
	*p = slices.Concat((*p)[:i], (*p)[i+1:])
	return m, true
}

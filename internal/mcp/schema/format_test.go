package schema

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/store"
)

// What version 1 wrote. Every later release must read these.
const (
	storedResult  = "\x01m\x02ok\x040 e7" + `{"id":1,"result":{}}`
	storedCreated = "\x01" + `{"created":{"owner":{"caller":"c","scopes":["read"]},"credential":"d","version":"2025-11-25","params":"{}",` +
		`"standalone":"S","host":"h","path":"/mcp"},"home":{"replica":"r","instance":"i","session":"s"}}`
	storedMoved    = "\x01" + `{"home":{"generation":1},"level":"info","subscribe":"a"}`
	storedListener = "\x01" + `{"reader":{"token":"a","lease":"b"},"holder":{"token":"c"},"wanted":true,"delivered":2,"stored":3,"upstream":"0 e"}`
)

func TestVersionOneIsRead(t *testing.T) {
	t.Parallel()
	check := func(got, want any, err error) {
		t.Helper()
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	rec, err := Decode(store.Event{Data: []byte(storedResult)})
	check(rec, Record{Kind: KindMessage, End: "ok", Upstream: "0 e7", Data: []byte(`{"id":1,"result":{}}`), Stored: true}, err)

	state := (*Session)(nil).Fork()
	err = errors.Join(state.Apply(store.Event{Data: []byte(storedCreated)}), state.Apply(store.Event{Index: 1, Data: []byte(storedMoved)}))
	check(*state, Session{
		Handshake: Handshake{
			Owner: Owner{Caller: "c", Scopes: []string{"read"}}, Credential: "d", Version: "2025-11-25", Params: "{}", Standalone: "S", Host: "h", Path: "/mcp",
		},
		Index: 1, homes: []Home{{"r", "i", "s", 0}, {Generation: 1}}, Level: "info", Subscriptions: map[string]bool{"a": true},
		URIBytes: 1, history: len(storedMoved) + perItem,
	}, err)

	listeners, err := DecodeState[Listeners]([]byte(storedListener))
	check(listeners, Listeners{Reader: Claim{"a", "b"}, Holder: Claim{Token: "c"}, Wanted: true, Delivered: 2, Stored: 3, Trail: Trail{Upstream: "0 e"}}, err)

	check(string(EncodeState(Restorer{Claim{"a", "b"}, 1})[0]), "\x01"+`{"token":"a","lease":"b","from":1}`, nil)

	attrs := map[string]string{"format": "1", "ids": "7\n\"7\"", "methods": "a\nb", "started": "5", "lease": "l", "generation": "2"}
	c, err := ParseCall(store.StreamInfo{Options: store.StreamOptions{Attrs: attrs}})
	check(c.Attrs(), attrs, err)

	check(DigestOf("salt", "a", "b"), Digest("BiAOvVMZo_dAO7xasZFv53YAhonzk4Rcu7eWWoz9U3w"), nil)
	_, err = Decode(store.Event{Data: []byte("\x02" + storedResult[1:])})
	check(err, ErrFormat, nil)
}

func FuzzRecords(f *testing.F) {
	for _, seed := range []string{storedResult, storedCreated, storedMoved, "\x01m\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if rec, err := Decode(store.Event{Data: data}); err == nil {
			if again, err := Decode(store.Event{Data: Encode(rec)[0]}); err != nil || !reflect.DeepEqual(again, rec) {
				t.Fatalf("%+v came back as %+v, %v", rec, again, err)
			}
		}
		if state := (*Session)(nil).Fork(); state.Apply(store.Event{Data: data}) == nil && len(state.homes) != 1 {
			t.Fatalf("a new session has %d homes", len(state.homes))
		}
	})
}

func FuzzCursor(f *testing.F) {
	for _, index := range []string{"0", "007", "-1", "1_2", "99999999999999999999", ""} {
		f.Add("ABCDEFGHIJKLMNOPQRSTUVWXYZ_" + index)
	}
	f.Add(StreamRecord + "_0")
	f.Fuzz(func(t *testing.T, id string) {
		at, err := ParseCursor(id)
		if err != nil {
			return
		}
		key := store.Key{Session: "s", Stream: at.Stream}
		if at.Index < 0 || key.Validate() != nil || key.Reserved() || !bytes.Equal(bytes.ToUpper([]byte(at.Stream)), []byte(at.Stream)) {
			t.Fatalf("%q gave %+v", id, at)
		}
		if again, err := ParseCursor(at.String()); err != nil || again != at {
			t.Fatalf("%+v came back as %+v, %v", at, again, err)
		}
	})
}

// FuzzIDs takes any request's id through a stream's attributes.
func FuzzIDs(f *testing.F) {
	f.Add(`9007199254740993`)
	f.Add(`"a\n\"b"`)
	f.Add(`"streamd:1:5"`)
	f.Fuzz(func(t *testing.T, id string) {
		messages, _, err := jsonrpc.Parse([]byte(`{"method":"m","id":` + id + `}`))
		if err != nil || messages[0].Kind != jsonrpc.Request || !bytes.Equal(bytes.ToValidUTF8(messages[0].Raw, nil), messages[0].Raw) {
			return
		}
		m := messages[0]
		c, err := ParseCall(store.StreamInfo{Options: store.StreamOptions{Attrs: Call{Requests: messages}.Attrs()}})
		if err != nil || c.Requests[0].ID != m.ID {
			t.Fatalf("%s was stored as %+v, %v", m.ID, c.Requests, err)
		}
	})
}

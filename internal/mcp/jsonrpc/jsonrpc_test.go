package jsonrpc_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
)

func TestKinds(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]jsonrpc.Message{
		`{"id":1.0,"method":"a"}`:                         {Kind: jsonrpc.Request, ID: "1.0", Method: "a"},
		`{"params":{"id":1},"m\u0065thod":"a"}`:           {Kind: jsonrpc.Notification, Method: "a"},
		`{"id":"\u0037","result":null}`:                   {Kind: jsonrpc.Result, ID: `"\u0037"`},
		`{"id":9007199254740993,"result":1,"error":null}`: {Kind: jsonrpc.Result, ID: "9007199254740993"},
		`{"error":{}}`:                                    {Kind: jsonrpc.Error, ID: jsonrpc.Null},
	} {
		got, batch, err := jsonrpc.Parse([]byte("\ufeff " + text + "\r\n"))
		if err != nil || batch || got[0].Kind != want.Kind || got[0].ID != want.ID || got[0].Method != want.Method || string(got[0].Raw) != text {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	for want, texts := range map[error][]string{
		jsonrpc.ErrSyntax: {``, `{`, `{"method":"a"}{}`, strings.Repeat("[", 1<<20)},
		jsonrpc.ErrEnvelope: {
			`1`, `[]`, `{}`, `[{"method":"a"},1]`, `{"id":true,"method":"a"}`, `{"id":1,"method":2}`, `{"result":1}`,
			`{"method":"a","method":"b"}`, `{"method":"a","METHOD":"b"}`, `{"method":"a","paramſ":{}}`,
		},
	} {
		for _, text := range texts {
			if _, _, err := jsonrpc.Parse([]byte(text)); !errors.Is(err, want) {
				t.Errorf("%.40s: got %v, want %v", text, err, want)
			}
		}
	}
}

func TestMatches(t *testing.T) {
	t.Parallel()
	for pair, want := range map[[2]jsonrpc.ID]bool{
		{`7`, `"7"`}: false, {`7`, `7.0`}: true, {`"7"`, `"\u0037"`}: true, {`0`, `""`}: false, {`0`, jsonrpc.Null}: false,
		{`9007199254740993`, `9007199254740992`}: true,
	} {
		if pair[0].Matches(pair[1]) != want {
			t.Errorf("%v: want %v", pair, want)
		}
	}
}

// FuzzParse compares the envelope with what encoding/json reads.
func FuzzParse(f *testing.F) {
	f.Add([]byte(` [ {"jsonrpc":"2.0","id" : "a\"","method":"m","params":{"id":2}} ,{"id":-1e3,"error":{"code":1}},{"method":"n"}]`))
	f.Add([]byte(`{"result":[{"id":1}],"\u0069d":0}`))
	f.Add(bytes.Repeat([]byte("["), 10000))
	f.Add([]byte(strings.Repeat("[", 10001) + strings.Repeat("]", 10001)))
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, batch, err := jsonrpc.Parse(data)
		if valid := json.Valid(bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))); errors.Is(err, jsonrpc.ErrSyntax) == valid {
			t.Fatalf("got %v, though valid is %t", err, valid)
		}
		if err != nil {
			return
		}
		var raws [][]byte
		for _, m := range messages {
			var want struct {
				ID     json.RawMessage
				Method any
			}
			decoder := json.NewDecoder(bytes.NewReader(m.Raw))
			decoder.UseNumber()
			if err := decoder.Decode(&want); err != nil {
				t.Fatalf("%q: %v", m.Raw, err)
			}
			// Decoders differ only in how they repair broken Unicode.
			if method, _ := want.Method.(string); method != m.Method && !strings.ContainsRune(method, utf8.RuneError) {
				t.Fatalf("method %q, want %q", m.Method, method)
			}
			raws = append(raws, m.Raw)
			if m.ID == "" || m.ID == jsonrpc.Null {
				continue
			}
			if string(m.ID) != string(want.ID) || !m.ID.Valid() || !json.Valid(jsonrpc.NewError(m.ID, 1, string(data)).Raw) {
				t.Fatalf("id %s, want %s", m.ID, want.ID)
			}
			if again, _, err := jsonrpc.Parse(m.With("id", `"new"`).Raw); err != nil || again[0].ID != `"new"` || again[0].Kind != m.Kind {
				t.Fatalf("replacing the id of %s gave %+v, %v", m.Raw, again, err)
			}
		}
		if again, _, err := jsonrpc.Parse(jsonrpc.Join(raws, batch)); err != nil || len(again) != len(messages) {
			t.Fatalf("joined again: %d messages, %v", len(again), err)
		}
	})
}

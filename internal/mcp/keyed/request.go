package keyed

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

const (
	maxKeyBytes = 255

	// minAnonymous is what 128 random bits take in base64. The key is all that keeps anonymous callers apart.
	minAnonymous = 22
)

// Request is a tools/call with an idempotency key.
type Request struct {
	keys *Keys
	in   *inbound.Request
	key  string
}

// Find returns the request as a keyed one, or nil if it is not.
func (k *Keys) Find(in *inbound.Request) (r *Request, err error) {
	if k == nil || !in.Has(protocol.CallTool) || len(in.Requests) == 0 {
		return r, nil
	}
	var given []string
	for _, value := range in.Header.Values(protocol.HeaderKey) {
		// The header's specification quotes the key, and most clients do not.
		if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
			value = value[1 : len(value)-1]
		}
		given = append(given, value)
	}
	for _, m := range in.Requests {
		if value := m.Get("params._meta.idempotencyKey"); m.Method == protocol.CallTool && value.Type != gjson.Null {
			given = append(given, strings.Clone(value.Str)) // which is empty unless it is a string
		}
	}
	switch {
	case len(given) == 0:
		return r, nil
	case slices.ContainsFunc(given, isMalformed):
		return nil, errMalformed
	case in.Batch:
		return nil, errBatch
	case len(slices.Compact(given)) > 1:
		return nil, errTwoKeys
	}
	return &Request{k, in, given[0]}, nil
}

func isMalformed(key string) bool {
	return strings.TrimSpace(key) == "" || len(key) > maxKeyBytes || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl)
}

// callDigest tells a repeat from another call.
func callDigest(m jsonrpc.Message, salt string) schema.Digest {
	return schema.DigestOf(salt, m.Get("params.name").Str, canonical(m.Get("params.arguments").Raw))
}

// inputDigest tells one round of a call from another. It is empty for the first.
func inputDigest(m jsonrpc.Message, salt string) schema.Digest {
	responses, state := m.Get("params.inputResponses"), m.Get("params.requestState")
	if !responses.Exists() && !state.Exists() {
		return ""
	}
	return schema.DigestOf(salt, state.Str, canonical(responses.Raw))
}

// decoding admits one large text at a time, since its values can take fifty times its size.
var decoding sync.Mutex

// canonical is the same for JSON that differs only in spacing, escapes and the order of members.
// Numbers count as they are spelled, since to round them could make two calls one.
func canonical(text string) string {
	if len(text) > budget.Small {
		decoding.Lock()
		defer decoding.Unlock()
	}
	var value any // it is whatever JSON the tool takes
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil || value == nil {
		value = struct{}{}
	}
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(value) // what has been decoded can be encoded
	return string(sum.Sum(nil))
}

// answers reports whether a request goes on from that result.
func answers(m, result jsonrpc.Message) bool {
	return asksForInput(result) && m.Get("params.requestState").Str == result.Get("result.requestState").Str
}

func asksForInput(result jsonrpc.Message) bool {
	return result.Get("result.resultType").Str == "input_required"
}

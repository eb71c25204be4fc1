package storetest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/mcp-streamd/streamd/store"
)

func modelCases() []testCase {
	return []testCase{{name: "AgreesWithModel", run: agreesWithModel}}
}

// agreesWithModel runs random histories against the store and the model.
// RAPID_SEED and RAPID_CHECKS choose which and how many.
func agreesWithModel(f *fixture) {
	runs := 0
	rapid.Check(f.T, func(t *rapid.T) {
		runs++
		h := &history{fixture: f, tenant: fmt.Sprint(runs)}
		h.model = model{now: f.now, sessions: map[store.SessionKey]*modelSession{}}
		t.Repeat(map[string]func(*rapid.T){
			"open": h.open, "append": h.append, "append again": h.append, "purge": h.purge,
			"end": h.end, "touch": h.touch, "wait": h.wait, "": h.compare,
		})
	})
}

type history struct {
	*fixture
	tenant string
	model  model
}

func (h *history) keys() []store.Key {
	return []store.Key{
		{Tenant: h.tenant, Session: "a"}, {Tenant: h.tenant, Session: "a", Stream: "b"}, {Tenant: h.tenant, Session: "ab"},
	}
}

func (h *history) key(t *rapid.T) store.Key { return h.keys()[rapid.IntRange(0, 2).Draw(t, "key")] }

func drawIndex(t *rapid.T, lowest int64) int64 { return rapid.Int64Range(lowest, 12).Draw(t, "index") }

func drawOptions(t *rapid.T) store.StreamOptions {
	return rapid.SampledFrom([]store.StreamOptions{{}, {Lifetime: time.Minute}, {Lifetime: store.Forever}, {Pinned: true}}).Draw(t, "options")
}

func agree(t *rapid.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, but the model has %v", got, want)
	}
}

func (h *history) open(t *rapid.T) {
	k, opts := h.key(t), drawOptions(t)
	_, err := h.store.Open(h.ctx, k, opts)
	agree(t, err, h.model.open(k, opts))
}

func (h *history) append(t *rapid.T) {
	req := store.AppendRequest{
		Key: h.key(t), Options: drawOptions(t),
		Events: rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 4), 1, 3).Draw(t, "events"),
	}
	switch rapid.SampledFrom([]string{"", "", "", "", "expected", "minimum", "seal"}).Draw(t, "mode") {
	case "expected":
		req.ExpectedIndex = new(drawIndex(t, 0))
	case "minimum":
		req.MinIndex = drawIndex(t, 0)
	case "seal":
		req.Seal = true
	}
	got, err := h.store.Append(h.ctx, req)
	want, wantErr := h.model.append(req)
	agree(t, err, wantErr)
	if got.Index != want {
		t.Fatalf("got index %d, but the model has %d", got.Index, want)
	}
}

func (h *history) purge(t *rapid.T) {
	k, through := h.key(t), drawIndex(t, -1)
	agree(t, h.store.Purge(h.ctx, k, through), h.model.purge(k, through))
}

// end is one action, so that most histories get somewhere before it comes.
func (h *history) end(t *rapid.T) {
	switch k := h.key(t); rapid.IntRange(0, 5).Draw(t, "how") {
	case 4:
		agree(t, h.store.Seal(h.ctx, k), h.model.seal(k))
	case 5:
		agree(t, h.store.CloseSession(h.ctx, k.SessionKey()), nil)
		h.model.closeSession(k.SessionKey())
	}
}

func (h *history) touch(t *rapid.T) {
	k := h.key(t).SessionKey()
	agree(t, h.store.Touch(h.ctx, k), h.model.touch(k))
}

func (h *history) wait(t *rapid.T) {
	h.advance(rapid.SampledFrom([]time.Duration{time.Second, time.Minute, 30 * time.Minute, time.Hour, 12 * time.Hour}).Draw(t, "wait"))
	h.model.expire()
}

func (h *history) compare(t *rapid.T) {
	k, index := h.key(t), drawIndex(t, -1)
	got, err := h.read(k, index, store.AfterOptions{})
	want, wantErr := h.model.after(k, index)
	agree(t, err, wantErr)
	if !slices.Equal(got, want) {
		t.Fatalf("replayed %q, but the model has %q", got, want)
	}
	info, err := h.store.Stat(h.ctx, k)
	s, wantErr := h.model.stream(k)
	agree(t, err, wantErr)
	if s != nil && (info.First != s.first || info.Next != s.next() || info.Sealed != s.sealed || !info.Updated.Equal(s.updated)) {
		t.Fatalf("got %+v, but the model has %+v", info, s)
	}
}

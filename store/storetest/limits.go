package storetest

import (
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

func limitCases() []testCase {
	return []testCase{
		{name: "LargeEvents", run: largeEvents},
		{name: "BadInputChangesNothing", run: badInputChangesNothing},
	}
}

func largeEvents(f *fixture) {
	k := key("s")
	var want []string
	// A period of 7 shows up parts that are swapped or repeated.
	for _, size := range []int{5 << 20, store.MaxEventBytes, 1, 32 << 10, 32<<10 + 1} {
		event := strings.Repeat("0123456", size/7+1)[:size]
		f.append(k, event)
		want = append(want, event)
	}
	f.replays(k, -1, want...)

	many := numbered(0, store.MaxBatchEvents)
	f.append(key("many"), many...)
	f.append(key("many"), "last")
	f.replays(key("many"), -1, append(many, "last")...)
}

func badInputChangesNothing(f *fixture) {
	k, one, long := key("s"), payloads("x"), strings.Repeat("é", store.MaxIDBytes/2)+"x"
	full := make([]byte, store.MaxEventBytes+1)
	attrs := func(value string) store.StreamOptions {
		return store.StreamOptions{Attrs: map[string]string{"a": value}}
	}
	for _, c := range []struct {
		req     store.AppendRequest
		want    error
		mention string
	}{
		{store.AppendRequest{Key: k, Events: [][]byte{{1}, full}}, store.ErrLimit, "16 MiB"},
		{store.AppendRequest{Key: k, Events: [][]byte{full[1:], full[1:], {1}}}, store.ErrLimit, "32 MiB"},
		{store.AppendRequest{Key: k, Events: make([][]byte, store.MaxBatchEvents+1)}, store.ErrLimit, "4096"},
		{store.AppendRequest{Key: k}, store.ErrInvalid, "no events"},
		{store.AppendRequest{Key: key(long), Events: one}, store.ErrLimit, "stream id"},
		{store.AppendRequest{Key: key("\xff"), Events: one}, store.ErrInvalid, "UTF-8"},
		{store.AppendRequest{Key: store.Key{Session: long}, Events: one}, store.ErrLimit, "512"},
		{store.AppendRequest{Key: store.Key{Tenant: "\xc3", Session: "s"}, Events: one}, store.ErrInvalid, "tenant"},
		{store.AppendRequest{Events: one}, store.ErrInvalid, "session id"},
		{store.AppendRequest{Key: k, Events: one, MinIndex: -1}, store.ErrInvalid, "minimum index"},
		{store.AppendRequest{Key: k, Events: one, MinIndex: store.MaxIndex + 1}, store.ErrLimit, "minimum index"},
		{store.AppendRequest{Key: k, Events: one, ExpectedIndex: new(int64(-1))}, store.ErrInvalid, "expected index"},
		{store.AppendRequest{Key: k, Events: one, ExpectedIndex: new(int64(0)), MinIndex: 1}, store.ErrInvalid, "both"},
		{store.AppendRequest{Key: k, Events: one, Options: store.StreamOptions{Lifetime: -time.Second}}, store.ErrInvalid, "lifetime"},
		{store.AppendRequest{Key: k, Events: one, Options: attrs("\xff")}, store.ErrInvalid, "attribute"},
		{store.AppendRequest{Key: k, Events: one, Options: attrs(strings.Repeat("x", store.MaxAttrBytes))}, store.ErrLimit, "attributes"},
	} {
		f.fails(f.try(c.req), c.want, c.mention)
	}

	bad := store.Key{Session: "\xff"}
	_, openErr := f.store.Open(f.ctx, bad, store.StreamOptions{})
	_, statErr := f.store.Stat(f.ctx, bad)
	_, sessionErr := f.store.StatSession(f.ctx, bad.SessionKey())
	_, _, streamsErr := f.store.ListStreams(f.ctx, bad.SessionKey(), store.Page{})
	_, _, sessionsErr := f.store.ListSessions(f.ctx, store.Scope{Tenant: "\xff"}, store.Page{})
	_, usageErr := f.store.Usage(f.ctx, "\xff")
	_, afterErr := f.read(bad, -1, store.AfterOptions{})
	for _, err := range []error{
		openErr, statErr, sessionErr, streamsErr, sessionsErr, usageErr, afterErr,
		f.store.Purge(f.ctx, bad, 0), f.store.Seal(f.ctx, bad),
		f.store.Touch(f.ctx, bad.SessionKey()), f.store.CloseSession(f.ctx, bad.SessionKey()),
		f.store.Restore(f.ctx, store.RestoreRequest{Session: store.SessionInfo{Key: bad.SessionKey()}}),
	} {
		f.fails(err, store.ErrInvalid, "UTF-8")
	}
	_, _, err := f.store.ListSessions(f.ctx, store.Scope{}, store.Page{Size: store.MaxPageSize + 1})
	f.fails(err, store.ErrLimit, "page size")
	equal(f, "sessions", len(f.sessions(store.Scope{AllTenants: true}, 0)), 0)
}

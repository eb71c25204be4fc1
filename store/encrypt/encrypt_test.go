package encrypt_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/encrypt"
	"github.com/mcp-streamd/streamd/store/memory"
)

var (
	older, newer = encrypt.Key{ID: "older", Secret: [32]byte{1}}, encrypt.Key{ID: "newer", Secret: [32]byte{2}}
	key          = store.Key{Tenant: "t", Session: "ab", Stream: "c"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func backend(t *testing.T) store.EventStore {
	t.Helper()
	s, err := memory.New(store.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func wrap(t *testing.T, s store.EventStore, keys ...encrypt.Key) store.EventStore {
	t.Helper()
	s, err := encrypt.New(s, keys...)
	must(t, err)
	return s
}

func put(t *testing.T, s store.EventStore, key store.Key, events ...[]byte) error {
	_, err := s.Append(t.Context(), store.AppendRequest{Key: key, Events: events})
	return err
}

func read(t *testing.T, s store.EventStore, key store.Key) (events [][]byte, err error) {
	for e, err := range s.After(t.Context(), key, -1, store.AfterOptions{}) {
		if err != nil {
			return events, err
		}
		events = append(events, e.Data)
	}
	return events, nil
}

func TestRotation(t *testing.T) {
	raw, payload := backend(t), []byte("private")
	must(t, put(t, wrap(t, raw, older), key, payload, nil))
	must(t, put(t, wrap(t, raw, newer, older), key, payload, payload))

	got, err := read(t, wrap(t, raw, newer, older), key)
	if must(t, err); fmt.Sprintf("%q", got) != `["private" "" "private" "private"]` || string(payload) != "private" {
		t.Errorf("read %q", got)
	}
	stored, err := read(t, raw, key)
	if must(t, err); bytes.Contains(bytes.Join(stored, nil), payload) || bytes.Equal(stored[2], stored[3]) {
		t.Errorf("stored %q", stored)
	}
	if got, err := read(t, wrap(t, raw, older), key); len(got) != 2 || !errors.Is(err, store.ErrWrongKey) || !strings.Contains(err.Error(), `"newer"`) {
		t.Errorf("without the newer key: %q, %v", got, err)
	}
}

func TestAlteredOrMovedEventIsNeverServed(t *testing.T) {
	raw := backend(t)
	must(t, put(t, wrap(t, raw, older), key, []byte("private")))
	stored, err := read(t, raw, key)
	must(t, err)
	refused := func(what string, key store.Key, data []byte, with encrypt.Key) {
		t.Helper()
		raw := backend(t)
		must(t, put(t, raw, key, data))
		if got, err := read(t, wrap(t, raw, with), key); got != nil || !errors.Is(err, store.ErrWrongKey) && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("%s: got %q, %v", what, got, err)
		}
	}
	sealed := stored[0]
	refused("another secret", key, sealed, encrypt.Key{ID: older.ID})
	refused("another tenant", store.Key{Session: "ab", Stream: "c"}, sealed, older)
	refused("ids that join alike", store.Key{Tenant: "t", Session: "a", Stream: "bc"}, sealed, older)
	for i := range sealed {
		flipped := bytes.Clone(sealed)
		flipped[i] ^= 0x80
		refused(fmt.Sprint("byte ", i), key, flipped, older)
		refused(fmt.Sprint("cut at ", i), key, sealed[:i], older)
	}
}

func TestLimitLeavesRoomForTheOverhead(t *testing.T) {
	s, most := wrap(t, backend(t), encrypt.Key{ID: strings.Repeat("k", 32)}), store.MaxEventBytes-encrypt.Overhead
	must(t, put(t, s, key, make([]byte, most)))
	if err := put(t, s, key, nil, make([]byte, most+1)); !errors.Is(err, store.ErrLimit) || !strings.Contains(err.Error(), fmt.Sprint(most)) {
		t.Errorf("got %v", err)
	}
	if got, err := read(t, s, key); err != nil || len(got) != 1 {
		t.Errorf("read %d events, %v", len(got), err)
	}
}

func TestRestoreEncrypts(t *testing.T) {
	source, raw := backend(t), backend(t)
	must(t, put(t, source, key, []byte("private")))
	stream, err := source.Stat(t.Context(), key)
	must(t, err)
	s := wrap(t, raw, older)
	must(t, s.Restore(t.Context(), store.RestoreRequest{
		Session: store.SessionInfo{Key: key.SessionKey(), Created: stream.Created, Active: stream.Created},
		Stream:  &stream, Events: []store.Event{{Time: stream.Created, Data: []byte("private")}},
	}))
	if got, err := read(t, s, key); err != nil || string(got[0]) != "private" {
		t.Errorf("read %q, %v", got, err)
	}
}

// This event is in a released format, which must stay readable.
func TestFormat1(t *testing.T) {
	sealed, err := hex.DecodeString("00736401056f6c646572bae01af5c19f3261b9b92618e3ebd17325b6592a3ae06a2acd59862ef2e91ae7e023a339ed9663d0a5e0a2b1690922")
	must(t, err)
	raw := backend(t)
	must(t, put(t, raw, key, sealed))
	if got, err := read(t, wrap(t, raw, older), key); err != nil || string(got[0]) != "private" {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestKeys(t *testing.T) {
	keys, err := encrypt.ParseKeys([]byte("\ufeff# newest first\r\nnewer 02" + strings.Repeat("00", 31) + "\r\n\r\nolder AQ" + strings.Repeat("A", 41) + "="))
	if must(t, err); len(keys) != 2 || keys[0] != newer || keys[1] != older {
		t.Errorf("got %v", keys)
	}
	for _, file := range []string{"\nhunter2", "\nid hunter2", "\nid hunter2" + strings.Repeat("0", 57)} {
		if _, err := encrypt.ParseKeys([]byte(file)); err == nil || !strings.Contains(err.Error(), "line 2") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", file, err)
		}
	}
	for _, keys := range [][]encrypt.Key{nil, {older, older}, {{}}} {
		if _, err := encrypt.New(backend(t), keys...); !errors.Is(err, store.ErrInvalid) {
			t.Errorf("%v: got %v", keys, err)
		}
	}
}

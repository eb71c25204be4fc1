//go:build linux

package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/client"
	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/bolt"
)

const (
	damageAtStart = "damage: reported at start"
	damageOnRead  = "damage: reported to a reader"
	pageBytes     = 4096
)

// specimen is a bbolt file, its daemon, and what it must serve.
type specimen struct {
	*run

	path    string
	daemon  *process
	sound   []byte
	streams map[store.Key][][]byte
}

// TestDamage harms the file while its daemon is down, and while it runs.
func TestDamage(t *testing.T) {
	s := newSpecimen(begin(t))
	harms := []struct {
		name  string
		apply func(*os.File) error
	}{
		{"bit flip", func(f *os.File) error { return s.flip(f, s.random.IntN(len(s.sound))) }},
		{"bit flip in a page's header", func(f *os.File) error { return s.flip(f, s.page()+s.random.IntN(64)) }},
		{"truncation", func(f *os.File) error { return f.Truncate(s.random.Int64N(int64(len(s.sound)))) }},
		{"truncation to nothing", func(f *os.File) error { return f.Truncate(0) }},
		{"zeroed page", func(f *os.File) error {
			_, err := f.WriteAt(make([]byte, pageBytes), int64(s.page()))
			return err
		}},
	}
	const fewest = 30
	for n, end := 0, time.Now().Add(*duration); (n < fewest || time.Now().Before(end)) && len(s.Violations()) == 0; n++ {
		harm, running := harms[n/2%len(harms)], n%2 == 1
		must(t, os.WriteFile(s.path, s.sound, 0o600))
		if running {
			s.daemon.start()
		}
		f, err := os.OpenFile(s.path, os.O_WRONLY, 0)
		must(t, err)
		must(t, errors.Join(harm.apply(f), f.Close()))
		s.Add(faultCount+harm.name, 1)
		s.examine(fmt.Sprintf("trial %d (%s)", n, harm.name), running)
		time.Sleep(*duration / 1000)
	}
	s.atLeast(1, damageAtStart)
	s.atLeast(1, damageOnRead)
}

func newSpecimen(r *run) *specimen {
	s := &specimen{run: r, path: filepath.Join(r.t.TempDir(), "events.db"), streams: map[store.Key][][]byte{}}
	s.daemon = r.process("daemon", "serve", "--store", "bolt:"+s.path).start()
	c := r.dial(s.daemon.addr)
	for n := range 400 {
		key := store.Key{Session: fmt.Sprint("session-", n%3), Stream: fmt.Sprint(n % 4)}
		event := bytes.Repeat(fmt.Append(nil, n, " "), r.random.IntN(50))
		if n%200 == 0 {
			event = bytes.Repeat([]byte("large "), 8<<10)
		}
		_, err := c.Append(r.t.Context(), store.AppendRequest{Key: key, Events: [][]byte{event}})
		must(r.t, err)
		s.streams[key] = append(s.streams[key], event)
	}
	must(r.t, c.Close())
	s.daemon.kill()
	// Without free pages, little of the harm is wasted.
	_, err := bolt.Compact(s.path)
	must(r.t, err)
	s.sound, err = os.ReadFile(s.path)
	must(r.t, err)
	return s
}

func (s *specimen) page() int { return s.random.IntN(len(s.sound)/pageBytes) * pageBytes }

func (s *specimen) flip(f *os.File, at int) error {
	_, err := f.WriteAt([]byte{s.sound[at] ^ 1<<s.random.IntN(8)}, int64(at))
	return err
}

// examine leaves the daemon down.
func (s *specimen) examine(trial string, running bool) {
	if !running && !s.daemon.tryStart() {
		log, err := os.ReadFile(s.daemon.log.Name())
		must(s.t, err)
		if thisStart := log[bytes.LastIndex(log, []byte("admin listening")):]; !bytes.Contains(thisStart, []byte(s.path)) {
			s.Violate(ledger.Intact, "%s: the daemon did not start, and did not name the file", trial)
		}
		s.Add(damageAtStart, 1)
		return
	}
	c, err := client.Dial(s.daemon.addr, client.WithRetryWindow(5*time.Second))
	must(s.t, err)
	s.Expect(s.t.Context(), ledger.Intact, ledger.Unfinished("the replay of "+trial), func(ctx context.Context) {
		switch err := s.replay(ctx, c); {
		case err == nil:
			s.Add("damage: harmless, every replay exact", 1)
		case errors.Is(err, store.ErrCorrupt):
			s.Add(damageOnRead, 1)
		case errors.Is(err, store.ErrUnavailable):
			s.Add("damage: the daemon stopped serving", 1)
		default:
			s.Violate(ledger.Intact, "%s: %v", trial, err)
		}
		// A write may fail in any way, but for a crash or a hang.
		write, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		_, _ = c.Append(write, store.AppendRequest{Key: store.Key{Session: "session-0"}, Events: [][]byte{nil}})
	})
	must(s.t, c.Close())
	s.daemon.signal(syscall.SIGTERM)
	s.daemon.reap()
}

// replay returns the store's error if it gave one, having served nothing wrong.
func (s *specimen) replay(ctx context.Context, c *client.Client) (reported error) {
	for key, want := range s.streams {
		n, failed := 0, false
		for e, err := range c.After(ctx, key, -1, store.AfterOptions{}) {
			switch {
			case errors.Is(err, store.ErrCorrupt):
				reported, failed = err, true
			case err != nil:
				return err
			case n == len(want) || !bytes.Equal(e.Data, want[n]):
				return fmt.Errorf("event %d of %v is not what was stored", n, key)
			}
			n++
		}
		if !failed && n != len(want) {
			return fmt.Errorf("%v ended after %d of its %d events", key, n, len(want))
		}
	}
	return reported
}

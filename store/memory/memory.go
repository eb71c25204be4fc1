// Package memory is an event store that lives and ends with its process.
package memory

import (
	"bytes"
	"cmp"
	"sync"

	"github.com/mcp-streamd/streamd/internal/driver"
	"github.com/mcp-streamd/streamd/internal/engine"
	"github.com/mcp-streamd/streamd/store"
)

// DefaultStoreBytes is this backend's default [store.Config.StoreBytes].
const DefaultStoreBytes = 512 << 20

// New returns an empty store. Close it when done.
func New(cfg store.Config) (store.EventStore, error) {
	cfg.StoreBytes = cmp.Or(cfg.StoreBytes, DefaultStoreBytes)
	cfg, err := driver.Resolve(cfg)
	if err != nil {
		return nil, err
	}
	return engine.New(cfg).Start(&medium{payloads: map[uint64][]byte{}}), nil
}

// medium holds only payloads: with nothing to reload, the engine's index is
// the one copy of everything else.
type medium struct {
	mu       sync.RWMutex
	payloads map[uint64][]byte
}

func (m *medium) Commit(c *engine.Changes) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range c.Events {
		m.payloads[c.Events[i].Loc] = bytes.Clone(c.Events[i].Data)
	}
	for _, ref := range c.Dropped {
		delete(m.payloads, ref.Loc)
	}
	return nil
}

func (m *medium) Load(refs []engine.Ref, events []store.Event) error {
	engine.Buffers(refs, events)
	m.mu.RLock()
	defer m.mu.RUnlock()
	for i, ref := range refs {
		events[i].Data = append(events[i].Data, m.payloads[ref.Loc]...)
	}
	return nil
}

func (*medium) Backlog() bool { return false }

func (m *medium) Close() error {
	m.payloads = nil
	return nil
}

package kv

import (
	"bytes"
	"errors"
	"sync"
)

// recentBytes bounds the records that are remembered between two checkpoints.
const recentBytes = 1 << 20

// Glance is [DB.View] for the reads that every request makes. It opens the table only
// for what is not in memory, so read must be one that can be run again.
func (db *DB) Glance(read func(*Snapshot) error) error {
	s := db.visible.Load()
	if s.stopped != nil {
		return s.stopped
	}
	table := &lazyTable{db: db, state: s}
	err := s.read(table, read)
	if errors.Is(table.err, errStale) {
		return db.View(read)
	}
	return err
}

// lazyTable is a [TableSnapshot] that is taken when it is first needed.
type lazyTable struct {
	db    *DB
	state *state
	taken TableSnapshot
	err   error
}

func (t *lazyTable) take() error {
	if t.taken == nil && t.err == nil {
		t.taken, t.err = t.db.tableOf(t.state)
	}
	return t.err
}

func (t *lazyTable) Get(dst, key []byte) (value []byte, found bool, err error) {
	if value, found := t.state.recent.get(key); found {
		return append(dst, value...), true, nil
	}
	if err := t.take(); err != nil {
		return dst, false, err
	}
	if value, found, err = t.taken.Get(dst, key); found && err == nil {
		t.state.recent.add(key, value[len(dst):])
	}
	return value, found, err
}

func (t *lazyTable) Seek(from string) Cursor {
	if err := t.take(); err != nil {
		return func() (Entry, error) { return Entry{}, err }
	}
	return t.taken.Seek(from)
}

func (t *lazyTable) Read(dst []byte, s Series, offset int64) (copied int, err error) {
	if err := t.take(); err != nil {
		return 0, err
	}
	return t.taken.Read(dst, s, offset)
}

func (t *lazyTable) Close() {
	if t.taken != nil {
		t.taken.Close()
	}
}

// recent has records of the table that were read since the last checkpoint started.
// They stay true: that one changes only what the frozen memtable hides, and the next starts anew.
type recent struct {
	mu     sync.RWMutex
	values map[string][]byte
	bytes  int
}

func newRecent() *recent { return &recent{values: map[string][]byte{}} }

func (r *recent) get(key []byte) (value []byte, found bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	value, found = r.values[string(key)]
	return value, found
}

func (r *recent) add(key, value []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if size := len(key) + len(value) + recordBytes; r.bytes+size <= recentBytes {
		r.values[string(key)], r.bytes = bytes.Clone(value), r.bytes+size
	}
}

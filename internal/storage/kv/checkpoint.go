package kv

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/store"
)

// memtableLifetime is how long a commit waits for a checkpoint when few follow it.
const memtableLifetime = 5 * time.Second

var checkpointRetries = retry.Policy{First: 50 * time.Millisecond, Max: time.Second}

// checkpoints is the writer's record of them. One runs at a time.
type checkpoints struct {
	running chan error // gets its result; nil if there is none
	through uint64
	due     time.Time // when the next one starts, whatever the memtable's size
	pauses  retry.Pauses
	failed  func() // may be nil
}

// OnCheckpointFailure has failed called for each checkpoint that fails. It must not use db.
func (db *DB) OnCheckpointFailure(failed func()) {
	db.writing.Lock()
	defer db.writing.Unlock()
	db.checkpoints.failed = failed
}

// tendCheckpoints runs between transactions. It waits only if both memtables are full.
func (db *DB) tendCheckpoints() {
	c, s := &db.checkpoints, &db.state
	if s.stopped != nil {
		return
	}
	full := s.active.bytes >= db.opts.MemtableBytes
	if c.running != nil && (full || len(c.running) > 0) {
		db.finishCheckpoint()
	}
	if c.running != nil || s.stopped != nil {
		return
	}
	pending := s.active.changed || s.stalled != nil
	if full && s.stalled == nil || pending && !time.Now().Before(c.due) {
		db.startCheckpoint()
	}
}

func (db *DB) startCheckpoint() {
	s, done := &db.state, make(chan error, 1)
	frozen, through := s.active, db.opts.Log.Rotate()
	s.active, s.frozen = layer{memtable: newMemtable()}, frozen
	if frozen.bytes >= db.opts.MemtableBytes {
		s.active.reserve(frozen.memtable) // only then, or a store that falls idle would keep the room
	}
	s.freezes, s.recent = s.freezes+1, newRecent()
	db.publish()
	db.checkpoints.running, db.checkpoints.through = done, through
	go func() {
		if !frozen.changed {
			done <- nil
			return
		}
		done <- db.opts.Table.Write(frozen.checkpoint(through))
	}()
}

func (db *DB) finishCheckpoint() {
	c, s := &db.checkpoints, &db.state
	err := <-c.running
	c.running = nil
	if err != nil && c.failed != nil {
		c.failed()
	}
	switch {
	case err == nil:
		if s.stalled != nil {
			db.opts.Logger.Info("store takes writes again")
		}
		db.opts.Log.Release(c.through)
		s.frozen, s.stalled = layer{}, nil
		db.publish()
	case errors.Is(err, store.ErrOutcomeUnknown):
		db.stop(err)
	default:
		// The two become one again, so that the next attempt includes what was
		// purged meanwhile. On a full disk, that is what lets it succeed.
		s.active, s.frozen = s.frozen.absorb(s.active.memtable), layer{}
		db.stall(err)
	}
}

func (db *DB) stall(cause error) {
	c := &db.checkpoints
	if db.state.stalled == nil || db.state.stalled.Error() != cause.Error() {
		db.opts.Logger.Error("store takes nothing new until a checkpoint succeeds", "error", cause)
	}
	if db.state.stalled == nil {
		c.pauses = checkpointRetries.Pauses()
	}
	c.due = time.Now().Add(c.pauses.Next())
	db.state.stalled = cause
	db.publish()
}

// flush brings the table up to date.
func (db *DB) flush() error {
	if db.checkpoints.running != nil {
		db.finishCheckpoint()
	}
	if db.state.stopped != nil || !db.state.active.changed || db.opts.ReadOnly {
		return db.state.stopped
	}
	db.startCheckpoint()
	db.finishCheckpoint()
	return cmp.Or(db.state.stopped, db.state.stalled)
}

// checkpoint returns the net effect of a memtable that nobody is changing.
func (m *memtable) checkpoint(through uint64) *Checkpoint {
	c := &Checkpoint{Puts: make([]Entry, 0, len(m.records)), Runs: make([]Run, 0, len(m.series)), Through: through}
	m.ordered.Ascend(func(r keyed) bool {
		switch {
		case r.latest == none:
		case m.versions[r.latest].deleted:
			c.Deletes = append(c.Deletes, r.key)
		default:
			c.Puts = append(c.Puts, Entry{r.key, m.versions[r.latest].value})
		}
		return true
	})
	for _, name := range slices.Sorted(maps.Keys(m.series)) {
		s := m.series[name]
		if s.floor > 0 {
			c.Discards = append(c.Discards, Discard{name, s.floor})
		}
		c.Runs = s.latest.appendRuns(c.Runs, name, s.floor)
	}
	return c
}

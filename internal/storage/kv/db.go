package kv

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

var (
	errClosed   = fmt.Errorf("%w: the store is closed", store.ErrUnavailable)
	errReadOnly = fmt.Errorf("%w: the store is open only for reading", store.ErrPermission)
	errStale    = errors.New("a checkpoint has started since the read began")
)

// Options describe a store.
type Options struct {
	Table Table
	Log   Log // nil if commits need not be durable

	// MemtableBytes is the size at which a checkpoint starts, with what was written
	// ahead. There are at most two memtables, and each may exceed it by one transaction.
	MemtableBytes int

	// WriteAheadBytes is the size from which an append goes straight to the table,
	// before its commit, and so is written once. Zero means that none does.
	WriteAheadBytes int

	// ReadOnly refuses every update, and keeps what is replayed out of the table.
	ReadOnly bool

	Logger *slog.Logger
}

// DB is a store. It does not close its table or its log.
type DB struct {
	opts    Options
	visible atomic.Pointer[state]

	writing     sync.Mutex // guards the rest
	state       state
	tx          Tx
	parts       [][]byte
	checkpoints checkpoints
}

// state is what readers need. A published one never changes.
type state struct {
	active  layer
	frozen  layer  // what the running checkpoint is writing
	freezes uint64 // how many checkpoints have started
	recent  *recent
	stalled error // why the last checkpoint failed, or the log has no room
	stopped error // why nothing more is served
}

// fault returns why nothing can be written, not even to make room.
func (s *state) fault() error {
	if errors.Is(s.stalled, store.ErrFull) {
		return s.stopped
	}
	return cmp.Or(s.stopped, s.stalled)
}

// New returns a store that holds what its table holds.
func New(opts Options) *DB {
	if opts.Log == nil {
		opts.Log = noLog{}
	}
	db := &DB{opts: opts, state: state{active: layer{memtable: newMemtable()}, recent: newRecent()}}
	db.publish()
	return db
}

func (db *DB) publish() { db.visible.Store(new(db.state)) }

// Replay applies a commit from the log, and keeps it. It is for the time before the store is used.
func (db *DB) Replay(commit []byte) error {
	m := db.state.active.memtable
	for len(commit) > 0 {
		o, rest, ok := cutOp(commit)
		if !ok {
			return fmt.Errorf("%w: a commit in the log is malformed", store.ErrCorrupt)
		}
		m.add(&o, commit[:len(commit)-len(rest)])
		commit = rest
	}
	db.state.active = m.publish()
	db.publish()
	return nil
}

// Durable reports whether a commit waits for a disk, and so is worth sharing.
func (db *DB) Durable() bool { return db.opts.Log != noLog{} }

// View runs read on the committed state.
func (db *DB) View(read func(*Snapshot) error) error {
	for {
		s := db.visible.Load()
		if s.stopped != nil {
			return s.stopped
		}
		switch table, err := db.tableOf(s); {
		case err == nil:
			return s.read(table, read)
		case !errors.Is(err, errStale):
			return err
		}
	}
}

// tableOf returns the table under a state's memtables, or errStale if it may have commits that came after them.
func (db *DB) tableOf(s *state) (TableSnapshot, error) {
	table, err := db.opts.Table.Snapshot()
	if err != nil {
		return nil, cmp.Or(db.Stopped(), err)
	}
	if db.visible.Load().freezes != s.freezes {
		table.Close()
		return nil, errStale
	}
	return table, nil
}

func (s *state) read(table TableSnapshot, read func(*Snapshot) error) error {
	defer table.Close()
	return read(&Snapshot{layers: [2]layer{s.active, s.frozen}, table: table})
}

// Stopped returns why the store serves nothing more, if that is so.
func (db *DB) Stopped() error { return db.visible.Load().stopped }

// Ping reports a fault that making room will not cure.
func (db *DB) Ping() error {
	if err := db.visible.Load().fault(); err != nil {
		return err
	}
	return db.View(func(*Snapshot) error { return nil })
}

// Update runs change and commits all that it wrote, or none. It also starts and
// finishes checkpoints, so an idle store should get an empty one now and then.
func (db *DB) Update(change func(*Tx) error) error {
	if db.opts.ReadOnly {
		return errReadOnly
	}
	db.writing.Lock()
	defer db.writing.Unlock()
	db.tendCheckpoints()
	if err := db.state.fault(); err != nil {
		return err
	}
	m := db.state.active.memtable
	freed, err := db.apply(change)
	if err == nil && len(m.open) == 0 {
		return nil
	}
	if err == nil {
		err = db.writeAhead(m)
	}
	if err == nil {
		err = db.log(m.open, freed)
	}
	if err != nil {
		m.rollBack(0)
		return err
	}
	if !db.state.active.changed {
		db.checkpoints.due = time.Now().Add(memtableLifetime)
	}
	db.state.active = m.publish()
	db.publish()
	return nil
}

func (db *DB) apply(change func(*Tx) error) (freed int64, err error) {
	table, err := db.opts.Table.Snapshot()
	if err != nil {
		return 0, err
	}
	defer table.Close()
	m := db.state.active.memtable
	db.tx = Tx{
		Snapshot: Snapshot{layers: [2]layer{{memtable: m, writing: true}, db.state.frozen}, table: table},
		memtable: m, stalled: db.state.stalled, size: m.bytes,
	}
	defer func() { db.tx = Tx{} }()
	err = change(&db.tx)
	return db.tx.freed, err
}

// writeAhead moves the large appends of the transaction to the table, where
// nobody looks for them before the commit. What the table refuses is logged as usual.
func (db *DB) writeAhead(m *memtable) error {
	if db.opts.WriteAheadBytes == 0 {
		return nil
	}
	runs := m.large(db.opts.WriteAheadBytes)
	if len(runs) == 0 {
		return nil
	}
	switch err := db.opts.Table.WriteAhead(runs); {
	case err == nil:
		m.forgetLarge(db.opts.WriteAheadBytes)
	case errors.Is(err, store.ErrOutcomeUnknown):
		db.stop(err)
		return err
	}
	return nil
}

// claim keeps renewals and tiny purges from using up the room that a large purge needs.
func (db *DB) claim(ops []openOp, freed int64) Claim {
	if db.state.stalled == nil {
		return NoClaim
	}
	claim, size := NoClaim, 0
	for _, o := range ops {
		size += len(o.encoded)
		if o.kind == opDelete || o.kind == opDiscard {
			claim = SomeClaim
		}
	}
	if freed >= 2*int64(size) {
		return FullClaim
	}
	return claim
}

func (db *DB) log(ops []openOp, freed int64) error {
	for i := range ops {
		db.parts = append(db.parts, ops[i].encoded)
	}
	err := db.opts.Log.Append(db.parts, db.claim(ops, freed))
	clear(db.parts)
	db.parts = db.parts[:0]
	switch {
	case errors.Is(err, store.ErrOutcomeUnknown):
		db.stop(err)
	case errors.Is(err, store.ErrFull) && db.state.stalled == nil:
		db.stall(err) // a checkpoint lets the log start over
	}
	return err
}

// stop is for when memory may no longer match the disk, and only recovery can tell.
func (db *DB) stop(cause error) {
	db.opts.Logger.Error("store stopped after a write of unknown outcome; restart to recover", "error", cause)
	db.state.stopped = fmt.Errorf("%w: a write failed part way; restart to recover", store.ErrUnavailable)
	db.publish()
}

// Close waits for a last checkpoint. If it returns nil, the table has every
// commit and the log is not needed.
func (db *DB) Close() error {
	db.writing.Lock()
	defer db.writing.Unlock()
	err := db.flush()
	db.state = state{stopped: errClosed, freezes: db.state.freezes}
	db.publish()
	return err
}

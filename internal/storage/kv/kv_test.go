package kv

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/mcp-streamd/streamd/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testDisk is a table and a log. A test decides how their writes end.
type testDisk struct {
	*MemoryTable
	beforeWrite func(*Checkpoint) error
	through     uint64

	commits   [][]byte
	appendErr error
	aheadErr  error
}

func (d *testDisk) Write(c *Checkpoint) error {
	if err := d.beforeWrite(c); err != nil {
		return err
	}
	d.through = c.Through
	return d.MemoryTable.Write(c)
}

func (d *testDisk) WriteAhead(runs []Run) error {
	if d.aheadErr != nil {
		runs = runs[:len(runs)/2]
	}
	return errors.Join(d.aheadErr, d.MemoryTable.WriteAhead(runs))
}

func (d *testDisk) Append(parts [][]byte, _ Claim) error {
	if d.appendErr == nil {
		d.commits = append(d.commits, bytes.Join(parts, nil))
	}
	return d.appendErr
}

func (d *testDisk) Rotate() uint64 { return uint64(len(d.commits)) }

func (d *testDisk) Release(through uint64) { clear(d.commits[:through]) }

func newTestDisk() *testDisk {
	return &testDisk{MemoryTable: NewMemoryTable(), beforeWrite: func(*Checkpoint) error { return nil }}
}

func (d *testDisk) open(memtableBytes int) (*DB, error) {
	db := New(Options{Table: d, Log: d, MemtableBytes: memtableBytes, WriteAheadBytes: 12, Logger: slog.New(slog.DiscardHandler)})
	for _, commit := range d.commits[d.through:] {
		if err := db.Replay(commit); err != nil {
			return nil, err
		}
	}
	return db, nil
}

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func put(db *DB, key, value string) error {
	return db.Update(func(tx *Tx) error {
		tx.Put([]byte(key), []byte(value))
		return nil
	})
}

// model is what a store holds.
type model struct {
	values map[string]string
	series [2]modelSeries
}

type modelSeries struct {
	floor int64
	bytes string
}

func (s modelSeries) end() int64 { return s.floor + int64(len(s.bytes)) }

func (m model) clone() model { return model{maps.Clone(m.values), m.series} }

func (m model) keys() (keys []string) {
	for i := range byte(12) {
		keys = append(keys, string([]byte{'a' + i%2, i}))
	}
	return keys
}

func (m *model) write(t *rapid.T, tx *Tx) {
	key, value := rapid.SampledFrom(m.keys()).Draw(t, "key"), rapid.StringMatching("[x-z]{0,3}|[a-w]{9,12}").Draw(t, "value")
	name, s := Series(key[0]-'a'), &m.series[key[0]-'a']
	switch op := rapid.IntRange(0, 9).Draw(t, "op"); {
	case op < 3:
		tx.Put([]byte(key), []byte(value))
		m.values[key] = value
	case op < 7:
		tx.Append(name, s.end(), []byte(value))
		s.bytes += value
	case op < 9:
		tx.Delete([]byte(key))
		delete(m.values, key)
	default:
		n := rapid.IntRange(0, len(s.bytes)+2).Draw(t, "discard") // perhaps past the end
		s.floor, s.bytes = s.floor+int64(n), s.bytes[min(n, len(s.bytes)):]
		tx.Discard(name, s.floor)
	}
}

func (m model) compare(t *rapid.T, s *Snapshot) {
	for _, key := range m.keys() {
		got, found, err := s.Get(nil, []byte(key))
		if want, ok := m.values[key]; err != nil || found != ok || string(got) != want {
			t.Fatalf("%q is %q, %t, %v; want %q, %t", key, got, found, err, want, ok)
		}
	}
	for name, want := range m.series {
		for _, skip := range []int{0, len(want.bytes) / 2} {
			got := make([]byte, len(want.bytes)-skip)
			if err := s.Read(got, Series(name), want.floor+int64(skip)); err != nil || string(got) != want.bytes[skip:] {
				t.Fatalf("series %d has %q, %v; want %q", name, got, err, want.bytes[skip:])
			}
		}
	}
	var got, want []string
	must(t, s.Scan("a", "\x02", func(e Entry) (bool, error) {
		got = append(got, e.Key+string(e.Value))
		return true, nil
	}))
	for _, key := range slices.Sorted(maps.Keys(m.values)) {
		if strings.HasPrefix(key, "a") && key >= "a\x02" {
			want = append(want, key+m.values[key])
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("scanned %q, want %q", got, want)
	}
}

// Checkpoints fail part way, commits fail, and the process dies.
func TestAgreesWithModelThroughFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, m := newTestDisk(), model{values: map[string]string{}}
		var failing atomic.Bool
		d.beforeWrite = func(c *Checkpoint) error {
			if !failing.Load() {
				return nil
			}
			return errors.Join(store.ErrFull, d.MemoryTable.Write(&Checkpoint{Discards: c.Discards, Deletes: c.Deletes, Puts: c.Puts[:len(c.Puts)/2], Runs: c.Runs[:len(c.Runs)/2]}))
		}
		size := rapid.SampledFrom([]int{1, 1000, 1 << 20}).Draw(t, "memtable")
		db, err := d.open(size)
		must(t, err)

		commit := func(t *rapid.T) {
			d.appendErr = rapid.SampledFrom([]error{nil, nil, nil, store.ErrFull}).Draw(t, "log")
			d.aheadErr = rapid.SampledFrom([]error{nil, nil, nil, store.ErrFull}).Draw(t, "ahead")
			next := m.clone()
			err := db.Update(func(tx *Tx) error {
				for range rapid.IntRange(1, 6).Draw(t, "writes") {
					savepoint, saved := tx.Savepoint(), next.clone()
					next.write(t, tx)
					if rapid.IntRange(0, 5).Draw(t, "undo") == 5 {
						tx.RollbackTo(savepoint)
						next = saved
					}
				}
				next.compare(t, &tx.Snapshot)
				return nil
			})
			if err == nil {
				m = next
			} else if !errors.Is(err, d.appendErr) {
				t.Fatal(err)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"commit": commit,
			"commit under a reader": func(t *rapid.T) {
				must(t, db.View(func(s *Snapshot) error {
					before := m
					commit(t)
					commit(t)
					before.compare(t, s)
					return nil
				}))
			},
			"commit under a glance": func(t *rapid.T) {
				committed := false
				must(t, db.Glance(func(s *Snapshot) error {
					before := m
					if !committed {
						committed = true
						commit(t)
						commit(t)
					}
					if _, _, err := s.Get(nil, []byte("not in memory")); err != nil {
						return err
					}
					before.compare(t, s)
					return nil
				}))
			},
			"fill or free the disk": func(*rapid.T) { failing.Store(!failing.Load()) },
			"time passes":           func(*rapid.T) { db.checkpoints.due = time.Time{} },
			"crash": func(t *rapid.T) {
				if db.checkpoints.running != nil {
					<-db.checkpoints.running
				}
				db, err = d.open(size)
				must(t, err)
			},
			"": func(t *rapid.T) {
				for _, read := range []func(func(*Snapshot) error) error{db.View, db.Glance} {
					must(t, read(func(s *Snapshot) error {
						m.compare(t, s)
						return nil
					}))
				}
			},
		})

		failing.Store(false)
		must(t, db.Close())
		stored := map[string]string{}
		d.trees.records.Ascend(func(e Entry) bool {
			stored[e.Key] = string(e.Value)
			return true
		})
		if !maps.Equal(stored, m.values) {
			t.Fatalf("the table has %q, want %q", stored, m.values)
		}
	})
}

func TestReadersSeeWholeCommitsAcrossCheckpoints(t *testing.T) {
	db := New(Options{Table: NewMemoryTable(), MemtableBytes: 1})
	var done atomic.Bool
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for !done.Load() {
				_ = db.View(func(s *Snapshot) error {
					// Each commit moves one unit, and rewrites only two of the keys.
					sum := 0
					err := s.Scan("k", "", func(e Entry) (bool, error) {
						n, err := strconv.Atoi(string(e.Value))
						sum += n
						return true, err
					})
					if err != nil || sum != 0 {
						t.Errorf("the sum is %d, %v", sum, err)
					}
					return nil
				})
			}
		})
	}
	var accounts [5]int
	for i := range 2000 {
		must(t, db.Update(func(tx *Tx) error {
			for account, change := range map[int]int{i % 5: 1, (i + 1) % 5: -1} {
				accounts[account] += change * i
				tx.Put(fmt.Append(nil, "k", account), fmt.Append(nil, accounts[account]))
			}
			return nil
		}))
	}
	done.Store(true)
	readers.Wait()
	must(t, db.Close())
}

// countedTable counts its snapshots.
type countedTable struct {
	*MemoryTable
	snapshots int
}

func (c *countedTable) Snapshot() (TableSnapshot, error) {
	c.snapshots++
	return c.MemoryTable.Snapshot()
}

func TestGlanceOpensTheTableOnceForARecord(t *testing.T) {
	table := &countedTable{MemoryTable: NewMemoryTable()}
	must(t, table.Write(&Checkpoint{Puts: []Entry{{"k", []byte("v")}}}))
	db := New(Options{Table: table})
	for range 3 {
		must(t, db.Glance(func(s *Snapshot) error {
			if value, _, err := s.Get([]byte("="), []byte("k")); err != nil || string(value) != "=v" {
				t.Errorf("got %q, %v", value, err)
			}
			return nil
		}))
	}
	if table.snapshots != 1 {
		t.Errorf("three reads took %d snapshots", table.snapshots)
	}
}

func TestWritesWaitOnlyWhenBothMemtablesAreFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, release := newTestDisk(), make(chan error)
		d.beforeWrite = func(*Checkpoint) error { return <-release }
		db, err := d.open(10 << 10)
		must(t, err)
		var commits atomic.Int64
		go func() {
			for commits.Load() < 100 && put(db, "k", strings.Repeat("x", 1000)) == nil {
				commits.Add(1)
			}
		}()
		synctest.Wait()
		if n := commits.Load(); n != 20 {
			t.Errorf("%d commits of 1 kB went into two memtables of 10 kB", n)
		}
		must(t, db.Ping())
		close(release)
		synctest.Wait()
		if n := commits.Load(); n != 100 {
			t.Errorf("%d of 100 commits were made", n)
		}
		must(t, db.Close())
	})
}

func TestIdleStoreKeepsNoRoomFromBusierTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, err := newTestDisk().open(1 << 20)
		must(t, err)
		for i := range 1000 {
			must(t, put(db, strconv.Itoa(i), "v"))
		}
		time.Sleep(memtableLifetime)
		must(t, db.Update(func(*Tx) error { return nil }))
		if room := cap(db.state.active.versions); room != 0 {
			t.Errorf("after its checkpoint, the store keeps room for %d records", room)
		}
		must(t, db.Close())
	})
}

func TestFailedCheckpointIsRetried(t *testing.T) {
	for _, cause := range []error{store.ErrFull, store.ErrCorrupt} {
		synctest.Test(t, func(t *testing.T) {
			d, failure := newTestDisk(), cause
			d.beforeWrite = func(*Checkpoint) error { return failure }
			db, err := d.open(1 << 20)
			must(t, err)
			wait := func(d time.Duration) (refusal error) {
				for range d / time.Second {
					time.Sleep(time.Second)
					if err := db.Update(func(tx *Tx) error { refusal = tx.Full(); return nil }); err != nil {
						refusal = err
					}
					synctest.Wait()
				}
				return refusal
			}
			must(t, put(db, "k", "v"))
			if err := wait(2 * memtableLifetime); !errors.Is(err, cause) || errors.Is(db.Ping(), cause) != errors.Is(cause, store.ErrCorrupt) {
				t.Fatalf("after %v, a write gets %v and a ping %v", cause, err, db.Ping())
			}
			failure = nil
			if err := wait(3 * time.Second); err != nil || d.through != 1 {
				t.Fatalf("got %v, with %d commits checkpointed", err, d.through)
			}
			must(t, db.Close())
		})
	}
}

func TestMalformedCommitIsRefused(t *testing.T) {
	whole := (&op{kind: opPut, key: []byte("k"), value: []byte("v")}).encode(nil)
	for _, commit := range [][]byte{
		whole[:len(whole)-1], (&op{kind: 9}).encode(nil), (&op{kind: opPut}).encode(nil), (&op{kind: opAppend, offset: -1}).encode(nil),
	} {
		if err := New(Options{Table: NewMemoryTable()}).Replay(commit); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("%q gave %v", commit, err)
		}
	}
}

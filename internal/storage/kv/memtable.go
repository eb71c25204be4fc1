package kv

import (
	"cmp"
	"slices"
	"sync"

	"github.com/google/btree"
)

const (
	treeDegree = 16

	// Blocks grow with the memtable, so that one that is hardly used stays small.
	smallestBlock, largestBlock = 4 << 10, 512 << 10

	// What a memtable's own structures take, roughly.
	opBytes     = 40
	recordBytes = 96
	seriesBytes = 96

	none = -1
)

// memtable is every change since the last checkpoint. Nothing in it is
// overwritten, so a count of versions is a snapshot. Readers see only what is
// published, which lets the writer do most of its work without the lock.
type memtable struct {
	mu        sync.RWMutex // never held while anyone waits for a disk
	records   map[string]*record
	ordered   *btree.BTreeG[keyed]
	series    map[Series]*series
	published []version

	// The writer's own.
	versions []version
	open     []openOp // those of the transaction
	block    []byte   // ops are carved from it
	bytes    int
}

// record has the newest version of a key, or none.
type record struct{ latest, published int32 }

type keyed struct {
	key string
	*record
}

type version struct {
	value    []byte
	previous int32 // the version of the same key before it, or none
	deleted  bool
}

type series struct {
	name              Series
	latest, published pieces
	floor             int64 // what lies before it is discarded
}

// openOp is an op that is not committed, and what it has changed.
type openOp struct {
	encoded []byte
	kind    opKind
	record  *record
	series  *series
	offset  int64
}

func newMemtable() *memtable {
	return &memtable{
		records: map[string]*record{}, series: map[Series]*series{},
		ordered: btree.NewG(treeDegree, func(a, b keyed) bool { return a.key < b.key }),
	}
}

// reserve gives an empty memtable room for as much as the last one holds.
func (m *memtable) reserve(last *memtable) {
	m.versions = make([]version, 0, len(last.versions)+len(last.versions)/8)
	m.records, m.series = make(map[string]*record, len(last.records)), make(map[Series]*series, len(last.series))
}

// write copies o into the memtable.
func (m *memtable) write(o *op) {
	var encoded []byte
	switch size := opOverhead + len(o.key) + len(o.value); {
	case size > largestBlock/8:
		encoded = o.encode(nil) // it shares its memory with nothing, in case it is written ahead
	case size > cap(m.block):
		m.block = make([]byte, 0, max(size, min(max(m.bytes, smallestBlock), largestBlock)))
		fallthrough
	default:
		encoded = o.encode(m.block)
		m.block = encoded[len(encoded):]
	}
	m.add(o, encoded)
}

// add applies o, and keeps its encoding.
func (m *memtable) add(o *op, encoded []byte) {
	open := openOp{encoded: encoded, kind: o.kind, offset: o.offset}
	value := encoded[len(encoded)-len(o.value):]
	if o.onRecord() {
		open.record = m.recordFor(o.key)
		m.set(open.record, version{value: value, deleted: o.kind == opDelete})
	} else {
		open.series = m.seriesFor(o.series)
	}
	if o.kind == opAppend {
		open.series.latest = append(open.series.latest, piece{o.offset, value})
	}
	m.open = append(m.open, open)
	m.bytes += len(encoded) + opBytes
}

func (m *memtable) set(r *record, v version) {
	v.previous, r.latest = r.latest, int32(len(m.versions))
	m.versions = append(m.versions, v)
}

func (m *memtable) recordFor(key []byte) *record {
	r := m.records[string(key)]
	if r == nil {
		r = &record{latest: none, published: none}
		k := keyed{string(key), r}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.records[k.key] = r
		m.ordered.ReplaceOrInsert(k)
		m.bytes += len(key) + recordBytes
	}
	return r
}

func (m *memtable) seriesFor(name Series) *series {
	s := m.series[name]
	if s == nil {
		s = &series{name: name}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.series[name] = s
		m.bytes += seriesBytes
	}
	return s
}

// rollBack takes back all but the first n ops of the transaction.
func (m *memtable) rollBack(n int) {
	for _, o := range slices.Backward(m.open[n:]) {
		switch o.kind {
		case opPut, opDelete:
			m.versions, o.record.latest = m.versions[:o.record.latest], m.versions[o.record.latest].previous
		case opAppend:
			o.series.drop(len(o.series.latest) - 1)
		case opDiscard:
		}
	}
	m.open = slices.Delete(m.open, n, len(m.open))
}

// drop removes a piece that is not published.
func (s *series) drop(i int) { s.latest = slices.Delete(s.latest, i, i+1) }

// large returns, in order, the appends of the transaction that take at least that many bytes.
func (m *memtable) large(bytes int) (runs []Run) {
	for _, o := range m.open {
		if o.isLarge(bytes) {
			p := o.series.latest.after(o.offset)[0]
			runs = append(runs, Run{o.series.name, p.offset, p.end(), pieces{p}})
		}
	}
	slices.SortStableFunc(runs, func(a, b Run) int { return cmp.Compare(a.Series, b.Series) })
	return runs
}

func (o *openOp) isLarge(bytes int) bool { return o.kind == opAppend && len(o.encoded) >= bytes }

// forgetLarge takes those appends out of the transaction. They still count towards
// the next checkpoint, since only that frees what was evicted to make room for them.
func (m *memtable) forgetLarge(bytes int) {
	m.open = slices.DeleteFunc(m.open, func(o openOp) bool {
		if !o.isLarge(bytes) {
			return false
		}
		o.series.drop(len(o.series.latest) - len(o.series.latest.after(o.offset)))
		return true
	})
}

// publish ends the transaction, and returns a snapshot with it.
func (m *memtable) publish() layer {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.open {
		switch o := &m.open[i]; o.kind {
		case opPut, opDelete:
			o.record.published = o.record.latest
		case opAppend:
			o.series.published = o.series.latest
		case opDiscard:
			o.series.floor = max(o.series.floor, o.offset)
		}
	}
	m.open, m.published = slices.Delete(m.open, 0, len(m.open)), m.versions
	return layer{memtable: m, count: int32(len(m.versions)), changed: true}
}

// absorb adds the changes of a later memtable, and returns a snapshot with them.
func (m *memtable) absorb(later *memtable) layer {
	for key, r := range later.records {
		if r.latest != none {
			own := m.recordFor([]byte(key))
			m.set(own, later.versions[r.latest])
			m.open = append(m.open, openOp{kind: opPut, record: own})
		}
	}
	for name, s := range later.series {
		own := m.seriesFor(name)
		own.latest, own.floor = append(own.latest, s.latest...), max(own.floor, s.floor)
		m.open = append(m.open, openOp{kind: opAppend, series: own})
	}
	m.bytes += later.bytes
	return m.publish()
}

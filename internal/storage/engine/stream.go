package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/internal/storage/field"
	"github.com/mcp-streamd/streamd/store"
)

// stream is a copy of the record of a stream. Its events and attributes are in series.
type stream struct {
	name             string
	session, id      uint64
	epoch            store.Epoch
	first, next      position
	oldest           int64 // the time of the first event, if there is one
	newest           int64 // and of the last
	created, updated int64
	queued           int64 // its time in its queue, if it expires
	lifetime         time.Duration
	attrBytes        int64 // of their names and values
	attrsSize        int64 // of their series
	olderMarks       int64 // how many producers have a record of their own
	producer         store.Producer
	producerIndex    int64 // what that latest producer's append got

	sealed, pinned bool

	stored streamFootprint // as of the last load or save
}

// position is a point between two events of a stream.
type position struct {
	index  int64
	offset int64 // the bytes of all the payloads before it
}

// streamFootprint is what a stream adds to its session and the lists. That of a
// stream that is not stored is zero.
type streamFootprint struct {
	streams, events, cost, emptied int64

	place agePlace
	due   due
}

func (st *stream) exists() bool { return st.stored.streams > 0 }

func (st *stream) events() int64 { return st.next.index - st.first.index }

func (st *stream) expires() bool { return !st.pinned && st.lifetime != store.Forever }

// overhead is the cost of the stream without its events.
func (st *stream) overhead() int64 { return store.StreamOverhead + int64(len(st.name)) + st.attrBytes }

// queueTime is the time in the stream's queue at which an event stamped t expires.
func (st *stream) queueTime(t int64) int64 { return t + st.lifetime.Milliseconds() }

func (st *stream) footprint() streamFootprint {
	f := streamFootprint{streams: 1, events: st.events()}
	f.cost = st.overhead() + st.next.offset - st.first.offset + f.events*store.EventOverhead
	switch {
	case st.pinned:
	case f.events > 0:
		f.place = agePlace{holding, st.oldest}
	default:
		f.place, f.emptied = agePlace{emptied, st.updated}, f.cost
	}
	switch {
	case !st.expires():
	case st.lifetime == 0:
		f.due = due{queue: streamQueue, time: st.queued, id: st.id}
	default:
		f.due = due{queue: lifetimeQueue, time: st.queued, id: st.id}
	}
	return f
}

const (
	flagSealed = 1 << iota
	flagPinned
)

func (st *stream) encode(e encoder) encoder {
	e = e.Byte(field.Flag(st.sealed, flagSealed) | field.Flag(st.pinned, flagPinned))
	e = e.Uint(st.id).Fixed(uint64(st.epoch)).Int(st.first.index).Int(st.first.offset).Int(st.next.index).Int(st.next.offset)
	e = e.Int(st.created).Int(st.updated - st.created).Int(st.oldest - st.created).Int(st.newest - st.created).Int(st.queued - st.created)
	e = e.Int(int64(st.lifetime)).Int(st.attrBytes).Int(st.attrsSize).Int(st.olderMarks)
	return e.Fixed(st.producer.ID).Uint(st.producer.Sequence).Int(st.producerIndex)
}

func (st *stream) decode(value []byte) error {
	d := field.Decoder{Rest: value}
	flags := d.Byte()
	st.sealed, st.pinned = flags&flagSealed != 0, flags&flagPinned != 0
	st.id, st.epoch = d.Uint(), store.Epoch(d.Fixed())
	st.first, st.next = position{d.Int(), d.Int()}, position{d.Int(), d.Int()}
	st.created = d.Int()
	st.updated, st.oldest, st.newest, st.queued = st.created+d.Int(), st.created+d.Int(), st.created+d.Int(), st.created+d.Int()
	st.lifetime, st.attrBytes, st.attrsSize, st.olderMarks = time.Duration(d.Int()), d.Int(), d.Int(), d.Int()
	st.producer, st.producerIndex = store.Producer{ID: d.Fixed(), Sequence: d.Uint()}, d.Int()
	st.stored = st.footprint()
	return wellFormed(&d, "a stream")
}

// createStream makes st a new stream of s, which is stored once it is saved.
func (t *txn) createStream(s *session, st *stream, opts store.StreamOptions, created, updated int64) {
	t.total.lastStream++
	*st = stream{
		name: st.name, session: s.id, id: t.total.lastStream, epoch: store.NewEpoch(),
		created: created, updated: updated, oldest: created, newest: created,
		lifetime: opts.Lifetime, pinned: opts.Pinned,
	}
	if opts.Lifetime > 0 {
		st.lifetime = opts.Lifetime.Truncate(time.Millisecond)
	}
	st.queued = st.queueTime(updated)
	if len(opts.Attrs) > 0 {
		value := encoder(t.value[:0])
		names := slices.AppendSeq(make([]string, 0, 8), maps.Keys(opts.Attrs))
		slices.Sort(names)
		for _, name := range names {
			value = value.String(name).String(opts.Attrs[name])
			st.attrBytes += int64(len(name) + len(opts.Attrs[name]))
		}
		st.attrsSize = int64(len(value))
		t.tx.Append(st.series(attrsSeries), 0, value)
	}
}

func (r *reader) attrs(st *stream) (attrs map[string]string, err error) {
	if st.attrsSize == 0 {
		return attrs, nil
	}
	value := slices.Grow(r.value[:0], int(st.attrsSize))[:st.attrsSize]
	if err := r.snapshot.Read(value, st.series(attrsSeries), 0); err != nil {
		return nil, err
	}
	attrs = map[string]string{}
	d := field.Decoder{Rest: value}
	for len(d.Rest) > 0 && !d.Bad {
		name := d.Text()
		attrs[name] = d.Text()
	}
	return attrs, wellFormed(&d, "a stream's attributes")
}

// saveStream changes s too, which the caller must then save.
func (t *txn) saveStream(s *session, st *stream) {
	t.tx.Put(streamKey(t.key[:0], st.session, st.name), st.encode(t.value[:0]))
	t.refileStream(s, st, st.footprint())
}

// save stores a stream and its session.
func (t *txn) save(s *session, st *stream) error {
	t.saveStream(s, st)
	return t.saveSession(s)
}

// deleteStream changes s too, which the caller must then save. The stream's
// marks are left to expire.
func (t *txn) deleteStream(s *session, st *stream) {
	t.tx.Delete(streamKey(t.key[:0], st.session, st.name))
	t.discardSeries(st)
	t.refileStream(s, st, streamFootprint{})
}

func (t *txn) refileStream(s *session, st *stream, now streamFootprint) {
	was, key := st.stored, s.key.Key(st.name)
	st.stored = now
	t.freed += max(0, was.cost-now.cost)
	s.streams += now.streams - was.streams
	s.events += now.events - was.events
	s.emptied += now.emptied - was.emptied
	if st.pinned {
		s.pinned += now.cost - was.cost
	} else {
		s.bytes += now.cost - was.cost
	}
	if was.place != now.place {
		if was.place != (agePlace{}) {
			t.tx.Delete(streamByAgeKey(t.key[:0], was.place, st))
		}
		if now.place != (agePlace{}) {
			t.tx.Put(streamByAgeKey(t.key[:0], now.place, st), encoder(t.value[:0]).Rest(st.name))
		}
	}
	t.requeue(was.due, now.due, key)
	t.changedStreams = append(t.changedStreams, key)
}

// markWritten renews a stream and its session.
func markWritten(s *session, st *stream, at int64) {
	st.updated = max(st.updated, at)
	s.active = max(s.active, st.updated)
}

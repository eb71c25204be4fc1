package engine

import (
	"errors"
	"fmt"
)

// Loader rebuilds an engine's index from its medium's records, which must be
// given in order of location. A record that no longer counts is reported as
// not live, for the medium to reclaim.
type Loader struct {
	e        *Engine
	now      int64
	sessions map[uint64]*session
	streams  map[uint64]owned
}

type owned struct {
	session *session
	stream  *stream
}

// Loader returns the loader of an engine that has not been started.
func (e *Engine) Loader(nextLoc uint64) *Loader {
	e.nextLoc = nextLoc
	return &Loader{e: e, now: e.now(), sessions: map[uint64]*session{}, streams: map[uint64]owned{}}
}

// Session adds a session or tombstone.
func (l *Loader) Session(r SessionRecord) error {
	if l.e.sessions[r.Key] != nil {
		return errors.New("a session is stored twice")
	}
	s := l.e.newSession(r)
	l.e.account(s, func() { s.gone = false })
	l.e.link(s)
	if !r.Closed {
		l.sessions[r.Loc] = s
	}
	return nil
}

// Stream adds a stream.
func (l *Loader) Stream(r *StreamRecord) (live bool, err error) {
	s := l.sessions[r.Session]
	if s == nil {
		return false, nil
	}
	st := newStream(r.Name, r.Options)
	st.loc, st.epoch, st.first, st.sealed = r.Loc, r.Epoch, r.First, r.Sealed
	st.created, st.updated = r.Created, r.Updated
	if _, twice := s.streams.ReplaceOrInsert(st); twice {
		return false, errors.New("a stream is stored twice")
	}
	for _, m := range r.Marks {
		l.remember(st, m)
	}
	s.active = max(s.active, st.updated)
	l.e.charge(s, st, st.overhead())
	l.streams[r.Loc] = owned{s, st}
	return true, nil
}

// Event adds an event. Its Data is not used.
func (l *Loader) Event(r *EventRecord) (live bool, err error) {
	o, ok := l.streams[r.Stream]
	if !ok || r.Index < o.stream.first {
		return false, nil
	}
	s, st := o.session, o.stream
	if r.Index != st.next() {
		return false, fmt.Errorf("a stream has event %d where %d belongs", r.Index, st.next())
	}
	if r.Producer.ID != 0 {
		l.remember(st, Mark{Producer: r.Producer, Index: r.Index + 1 - r.Batch, Time: r.Time})
	}
	st.events = append(st.events, r.Ref)
	st.bytes += int64(r.Size)
	st.sealed = st.sealed || r.Seal
	st.updated = max(st.updated, r.Time)
	s.active = max(s.active, st.updated)
	l.e.charge(s, st, int64(r.Size)+eventCost(nil))
	return true, nil
}

// remember keeps m unless the stream's record had a later one.
func (l *Loader) remember(st *stream, m Mark) {
	if known, ok := st.mark(m.Producer.ID); !m.expired(l.now) && (!ok || known.Index < m.Index) {
		st.remember(m.Producer, m.Index)
	}
}

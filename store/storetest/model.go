package storetest

import (
	"time"

	"github.com/mcp-streamd/streamd/store"
)

// model is the contract without size caps, written as plainly as it can be.
type model struct {
	now      func() time.Time
	sessions map[store.SessionKey]*modelSession
}

type modelSession struct {
	active  time.Time
	closed  bool
	streams map[string]*modelStream
}

type modelStream struct {
	first    int64
	events   []store.Event
	updated  time.Time
	lifetime time.Duration
	sealed   bool
}

func (s *modelStream) next() int64 { return s.first + int64(len(s.events)) }

func (s *modelStream) raise(floor int64) {
	for ; s.first < floor; s.first++ {
		s.events = s.events[min(1, len(s.events)):]
	}
}

func (m *model) expire() {
	now := m.now()
	for key, session := range m.sessions {
		if now.Sub(session.active) >= store.DefaultSessionTTL {
			delete(m.sessions, key)
		}
		for name, s := range session.streams {
			if s.lifetime == store.Forever {
				continue
			}
			for len(s.events) > 0 && now.Sub(s.events[0].Time) >= s.lifetime {
				s.raise(s.first + 1)
			}
			if now.Sub(s.updated) >= s.lifetime+store.DefaultStreamTTL {
				delete(session.streams, name)
			}
		}
	}
}

func (m *model) stream(k store.Key) (*modelStream, error) {
	session := m.sessions[k.SessionKey()]
	switch {
	case session != nil && session.closed:
		return nil, store.ErrSessionClosed
	case session == nil || session.streams[k.Stream] == nil:
		return nil, store.ErrNotFound
	}
	return session.streams[k.Stream], nil
}

func (m *model) written(k store.Key, s *modelStream) {
	if m.sessions[k.SessionKey()] == nil {
		m.sessions[k.SessionKey()] = &modelSession{streams: map[string]*modelStream{}}
	}
	session := m.sessions[k.SessionKey()]
	session.streams[k.Stream], session.active, s.updated = s, m.now(), m.now()
}

// streamOrNew returns a stream that exists only once it is written.
func (m *model) streamOrNew(k store.Key, opts store.StreamOptions) (*modelStream, error) {
	s, err := m.stream(k)
	if err != store.ErrNotFound { //nolint:errorlint // the model does not wrap
		return s, err
	}
	switch {
	case opts.Pinned:
		opts.Lifetime = store.Forever
	case opts.Lifetime == 0:
		opts.Lifetime = store.DefaultEventTTL
	}
	return &modelStream{lifetime: opts.Lifetime}, nil
}

func (m *model) open(k store.Key, opts store.StreamOptions) error {
	s, err := m.streamOrNew(k, opts)
	if err == nil {
		m.written(k, s)
	}
	return err
}

func (m *model) append(req store.AppendRequest) (int64, error) {
	s, err := m.streamOrNew(req.Key, req.Options)
	switch {
	case err != nil:
		return 0, err
	case s.sealed:
		return 0, store.ErrSealed
	case req.ExpectedIndex != nil && *req.ExpectedIndex != s.next():
		return 0, store.ErrConflict
	case req.MinIndex > s.next():
		s.raise(req.MinIndex)
	}
	index := s.next()
	for _, data := range req.Events {
		s.events = append(s.events, store.Event{Time: m.now(), Data: data})
	}
	s.sealed = req.Seal
	m.written(req.Key, s)
	return index, nil
}

func (m *model) after(k store.Key, index int64) ([]string, error) {
	s, err := m.stream(k)
	if err != nil {
		return nil, err
	}
	if index < s.first-1 {
		return nil, store.ErrEventsPurged
	}
	var events []string
	for i, event := range s.events {
		if s.first+int64(i) > index {
			events = append(events, string(event.Data))
		}
	}
	return events, nil
}

func (m *model) purge(k store.Key, through int64) error {
	s, err := m.stream(k)
	if err == nil {
		s.raise(min(through+1, s.next()))
	}
	return err
}

func (m *model) seal(k store.Key) error {
	s, err := m.stream(k)
	if err == nil && !s.sealed {
		s.sealed = true
		m.written(k, s)
	}
	return err
}

func (m *model) touch(k store.SessionKey) error {
	switch session := m.sessions[k]; {
	case session == nil:
		return store.ErrNotFound
	case session.closed:
		return store.ErrSessionClosed
	default:
		session.active = m.now()
		return nil
	}
}

func (m *model) closeSession(k store.SessionKey) {
	if session := m.sessions[k]; session == nil || !session.closed {
		m.sessions[k] = &modelSession{active: m.now(), closed: true}
	}
}

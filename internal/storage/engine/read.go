package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/mcp-streamd/streamd/internal/storage/driver"
	"github.com/mcp-streamd/streamd/internal/storage/kv"
	"github.com/mcp-streamd/streamd/store"
)

func (e *Engine) view(read func(*reader) error) error {
	return e.db.View(func(snapshot *kv.Snapshot) error { return read(e.newReader(snapshot)) })
}

func (e *Engine) newReader(snapshot *kv.Snapshot) *reader {
	return &reader{snapshot: snapshot, cfg: &e.cfg, now: e.clock.now()}
}

// liveSession returns a session or a tombstone that has not expired.
func (r *reader) liveSession(key store.SessionKey) (session, error) {
	s := session{key: key}
	err := r.loadSession(&s)
	if err == nil && (!s.exists() || r.sessionExpired(&s)) {
		err = errNoSession
	}
	return s, err
}

func (r *reader) liveStream(key store.Key) (s session, st stream, err error) {
	s, err = r.liveSession(key.SessionKey())
	switch {
	case err != nil:
		return s, st, err
	case s.closed:
		return s, st, store.ErrSessionClosed
	}
	st.name = key.Stream
	err = r.loadStream(&s, &st)
	if err == nil && (!st.exists() || r.streamExpired(&st)) {
		err = errNoStream
	}
	return s, st, err
}

// Read implements [driver.Driver].
func (e *Engine) Read(_ context.Context, key store.Key, index int64, stopAtLarge bool) (page driver.Page, err error) {
	err = e.db.Glance(func(snapshot *kv.Snapshot) error {
		r := e.newReader(snapshot)
		_, st, err := r.liveStream(key)
		if err != nil {
			return err
		}
		floor, err := r.floor(&st)
		page = driver.Page{Epoch: st.epoch, First: floor.index, Next: st.next.index, Sealed: st.sealed}
		if err == nil && index >= page.First-1 && index < page.Next-1 {
			page.Events, err = r.page(&st, index+1, stopAtLarge)
			page.Large = len(page.Events) == 0
		}
		return err
	})
	return page, err
}

// Stat implements [driver.Driver].
func (e *Engine) Stat(_ context.Context, key store.Key) (info store.StreamInfo, err error) {
	err = e.view(func(r *reader) error {
		s, st, err := r.liveStream(key)
		if err == nil {
			info, err = r.describe(&s, &st)
		}
		return err
	})
	return info, err
}

// StatSession implements [driver.Driver].
func (e *Engine) StatSession(_ context.Context, key store.SessionKey) (info store.SessionInfo, err error) {
	err = e.view(func(r *reader) error {
		s, err := r.liveSession(key)
		if err == nil {
			info = r.describeSession(&s)
		}
		return err
	})
	return info, err
}

// ListStreams implements [driver.Driver]. A token is the id to continue at,
// which is never the empty one since that sorts first.
func (e *Engine) ListStreams(_ context.Context, key store.SessionKey, page store.Page) (infos []store.StreamInfo, next string, err error) {
	err = e.view(func(r *reader) error {
		s, err := r.liveSession(key)
		switch {
		case err != nil:
			return err
		case s.closed:
			return store.ErrSessionClosed
		}
		left := page.Size
		return r.eachStream(s.id, page.Token, func(st *stream) (bool, error) {
			if left == 0 {
				next = st.name
				return false, nil
			}
			left--
			if r.streamExpired(st) {
				return true, nil
			}
			info, err := r.describe(&s, st)
			infos = append(infos, info)
			return true, err
		})
	})
	if err != nil {
		return nil, "", err
	}
	return infos, next, nil
}

// ListSessions implements [driver.Driver]. A token is the quoted tenant and
// session to continue at.
func (e *Engine) ListSessions(_ context.Context, scope store.Scope, page store.Page) (infos []store.SessionInfo, next string, err error) {
	const tokenFormat = "%q %q"
	var from store.SessionKey
	if page.Token != "" {
		if _, err := fmt.Fscanf(strings.NewReader(page.Token), tokenFormat, &from.Tenant, &from.Session); err != nil {
			return nil, "", fmt.Errorf("%w: page token is not from this listing", store.ErrInvalid)
		}
	}
	prefix := encoder{kindSession}
	if !scope.AllTenants {
		from.Tenant, prefix = scope.Tenant, sessionKey(nil, store.SessionKey{Tenant: scope.Tenant})
	}
	err = e.view(func(r *reader) error {
		left := page.Size
		return r.eachSession(string(prefix), string(sessionKey(nil, from)[len(prefix):]), func(s *session) (bool, error) {
			if left == 0 {
				next = fmt.Sprintf(tokenFormat, s.key.Tenant, s.key.Session)
				return false, nil
			}
			left--
			if !r.sessionExpired(s) {
				infos = append(infos, r.describeSession(s))
			}
			return true, nil
		})
	})
	if err != nil {
		return nil, "", err
	}
	return infos, next, nil
}

// Usage implements [driver.Driver].
func (e *Engine) Usage(_ context.Context, tenant string) (bytes int64, err error) {
	err = e.view(func(r *reader) error {
		u, err := r.tenantUsage(tenant)
		bytes = u.cost
		return err
	})
	return bytes, err
}

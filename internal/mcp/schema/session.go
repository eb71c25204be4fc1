package schema

import (
	"maps"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

// Home is where a session lives.
type Home struct {
	Replica  string `json:"replica,omitempty"` // the peer that alone can reach the server
	Instance string `json:"instance,omitempty"`
	Session  string `json:"session,omitempty"` // the server's own id, if it gave one

	// Generation counts the restores that led here.
	Generation int `json:"generation,omitempty"`
}

// Handshake is what is fixed when a session is created.
type Handshake struct {
	Owner      Owner  `json:"owner"`
	Credential Digest `json:"credential"`
	Version    string `json:"version"` // as negotiated
	Params     string `json:"params"`  // of initialize
	Standalone string `json:"standalone"`
	Host       string `json:"host"` // these two address the DELETE after expiry
	Path       string `json:"path"`

	// These are absent from the sessions of the first release.
	Server string   `json:"server,omitempty"` // serverInfo.name
	Lists  []string `json:"lists,omitempty"`  // those whose changes the server advertises

	CallerIndex IndexID `json:"index,omitempty"` // where it is counted
}

// Change is one event of a session's record.
type Change struct {
	Created     *Handshake `json:"created,omitempty"`
	Home        *Home      `json:"home,omitempty"`
	Owner       *Owner     `json:"owner,omitempty"` // who has logged in to an anonymous session
	Level       string     `json:"level,omitempty"`
	Subscribe   string     `json:"subscribe,omitempty"`
	Unsubscribe string     `json:"unsubscribe,omitempty"`

	Snapshot *Snapshot `json:"snapshot,omitempty"`
}

// Snapshot stands for all the changes before it.
type Snapshot struct {
	Handshake     Handshake `json:"handshake"`
	Created       time.Time `json:"created"`
	Homes         []Home    `json:"homes"`
	Level         string    `json:"level,omitempty"`
	Subscriptions []string  `json:"subscriptions,omitempty"`
}

// Encode returns the one event that stores the change.
func (c Change) Encode() [][]byte {
	events := EncodeState(c)
	if c.Owner != nil || c.Snapshot != nil {
		events[0][0] = formatGuarded
	}
	return events
}

// Session is the fold of a session's record. It is never changed once it has been shared.
type Session struct {
	Handshake

	Index   int64 // of the last change
	Epoch   store.Epoch
	Created time.Time

	Level         string
	Subscriptions map[string]bool
	homes         []Home // the latest few; the last is the present one

	URIBytes int // of the subscriptions
	history  int // bytes of the changes since the first, or the last snapshot
}

// perItem is about what a digest costs, and a change or a subscription besides its text.
const perItem = 64

// Size is about how many bytes the session takes in memory, and in a snapshot.
func (s *Session) Size() int {
	items := len(s.Subscriptions) + len(s.Owner.Scopes)
	if s.Owner.Traits != nil {
		items += len(s.Owner.Traits.Cookies)
	}
	return 1<<10 + len(s.Params) + len(s.Host) + len(s.Path) + len(s.Level) + len(s.Version) + len(s.Server) + s.URIBytes + perItem*items
}

// Bloated reports whether the record is mostly changes that no longer count.
func (s *Session) Bloated() bool { return s.history > 2*s.Size()+8<<10 }

// Snapshot returns the change that replaces the whole record.
func (s *Session) Snapshot() Change {
	return Change{Snapshot: &Snapshot{s.Handshake, s.Created, s.homes, s.Level, slices.Sorted(maps.Keys(s.Subscriptions))}}
}

// Homes returns the latest few homes, the present one last.
func (s *Session) Homes() []Home { return s.homes }

// keptHomes is how many restores a running call can be answered across.
const keptHomes = 16

// Home returns where the session lives now.
func (s *Session) Home() Home { return s.homes[len(s.homes)-1] }

// HomeOf returns where a generation lived, if that is still known.
func (s *Session) HomeOf(generation int) (Home, bool) {
	i := slices.IndexFunc(s.homes, func(at Home) bool { return at.Generation == generation })
	if i < 0 {
		return Home{}, false
	}
	return s.homes[i], true
}

// Fork returns a copy to apply changes to. s may be nil.
func (s *Session) Fork() *Session {
	next := &Session{Index: -1, Subscriptions: map[string]bool{}}
	if s != nil {
		*next = *s
		next.homes, next.Subscriptions = slices.Clone(s.homes), maps.Clone(s.Subscriptions)
	}
	return next
}

// Apply adds a stored [Change].
func (s *Session) Apply(e store.Event) error {
	change, err := DecodeState[Change](e.Data)
	switch snap := change.Snapshot; {
	case err == nil && snap != nil && len(snap.Homes) > 0:
		*s = Session{Handshake: snap.Handshake, Created: snap.Created, homes: snap.Homes, Level: snap.Level, Subscriptions: map[string]bool{}}
		for _, uri := range snap.Subscriptions {
			s.subscribe(uri, true)
		}
	case err != nil || s.homes == nil && (change.Created == nil || change.Home == nil):
		return ErrFormat
	case s.homes != nil:
		s.history += len(e.Data) + perItem
	}
	s.Index, s.Epoch = e.Index, e.Epoch
	if change.Created != nil {
		s.Handshake, s.Created = *change.Created, e.Time
	}
	if change.Home != nil {
		s.homes = append(s.homes[max(0, len(s.homes)+1-keptHomes):], *change.Home)
	}
	if change.Owner != nil {
		s.Owner = *change.Owner
	}
	if change.Level != "" {
		s.Level = change.Level
	}
	s.subscribe(change.Subscribe, true)
	s.subscribe(change.Unsubscribe, false)
	return nil
}

func (s *Session) subscribe(uri string, wanted bool) {
	switch {
	case uri == "" || s.Subscriptions[uri] == wanted:
	case wanted:
		s.Subscriptions[uri] = true
		s.URIBytes += len(uri)
	default:
		delete(s.Subscriptions, uri)
		s.URIBytes -= len(uri)
	}
}

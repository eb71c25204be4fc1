package resume

import (
	"maps"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

// The streams that a session has besides those of its calls and its
// standalone stream, which have random names.
const (
	streamRecord   = "session"  // pinned: what sessionState is the fold of
	streamListener = "listener" // pinned: who reads and who fills the standalone stream
	streamRestore  = "restore"  // who is restoring the session
	streamAccepted = "accepted" // the credentials that the server lately accepted
)

func sessionKey(tenant, id string) store.SessionKey {
	return store.SessionKey{Tenant: tenant, Session: store.ReservedPrefix + id}
}

// handshake is what is fixed when a session is created.
type handshake struct {
	Owner      owner  `json:"owner"`
	Credential digest `json:"credential"`
	Version    string `json:"version"` // as negotiated
	Params     string `json:"params"`  // of initialize
	Standalone string `json:"standalone"`
	Host       string `json:"host"` // these two address the DELETE after expiry
	Path       string `json:"path"`
}

// sessionChange is one event of the session's record.
type sessionChange struct {
	Created     *handshake `json:"created,omitempty"`
	Home        *home      `json:"home,omitempty"`
	Level       string     `json:"level,omitempty"`
	Subscribe   string     `json:"subscribe,omitempty"`
	Unsubscribe string     `json:"unsubscribe,omitempty"`
}

// sessionState is never changed once it has been shared.
type sessionState struct {
	handshake

	index   int64 // of the last change
	epoch   store.Epoch
	created time.Time

	homes         []home // the latest few; the last is the present one
	level         string
	subscriptions map[string]bool
}

// keptHomes is how many restores a running call can be answered across.
const keptHomes = 16

func (s *sessionState) home() home { return s.homes[len(s.homes)-1] }

func (s *sessionState) homeOf(generation int) (home, bool) {
	i := slices.IndexFunc(s.homes, func(at home) bool { return at.Generation == generation })
	if i < 0 {
		return home{}, false
	}
	return s.homes[i], true
}

// fork returns a copy to apply changes to. s may be nil.
func (s *sessionState) fork() *sessionState {
	next := &sessionState{index: -1, subscriptions: map[string]bool{}}
	if s != nil {
		*next = *s
		next.homes, next.subscriptions = slices.Clone(s.homes), maps.Clone(s.subscriptions)
	}
	return next
}

func (s *sessionState) apply(e store.Event) error {
	change, err := decodeState[sessionChange](e.Data)
	if err != nil || s.homes == nil && (change.Created == nil || change.Home == nil) {
		return errFormat
	}
	s.index, s.epoch = e.Index, e.Epoch
	if change.Created != nil {
		s.handshake, s.created = *change.Created, e.Time
	}
	if change.Home != nil {
		s.homes = append(s.homes[max(0, len(s.homes)+1-keptHomes):], *change.Home)
	}
	if change.Level != "" {
		s.level = change.Level
	}
	if change.Subscribe != "" {
		s.subscriptions[change.Subscribe] = true
	}
	delete(s.subscriptions, change.Unsubscribe)
	return nil
}

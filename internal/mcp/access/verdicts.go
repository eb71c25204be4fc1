package access

import (
	"cmp"
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

// TrustPeriod is how long an accepted credential stands in for a server that cannot be reached.
const TrustPeriod = 5 * time.Minute

// Subject is a session or a task, as something that credentials are accepted for.
type Subject struct {
	Key store.SessionKey

	// Founder counts as accepted at Created, without a write. It may be empty.
	Founder schema.Digest
	Created time.Time
}

// Verdicts remembers, and shares with other replicas, the credential that the
// server accepted last for each subject.
type Verdicts struct {
	store  *journal.Store
	recent *lru.Cache[store.SessionKey, verdict]
}

type verdict struct {
	credential schema.Digest // empty after a refusal
	shared     time.Time
}

// NewVerdicts returns verdicts that are shared through a store.
func NewVerdicts(s *journal.Store) *Verdicts {
	recent, _ := lru.New[store.SessionKey, verdict](16 << 10) // fails only for a size below 1
	return &Verdicts{s, recent}
}

// Note takes the server's verdict on a credential, and reports whether other
// replicas need to hear it: it is news, or was last shared longer ago than stale.
func (v *Verdicts) Note(s Subject, credential schema.Digest, accepted bool, stale time.Duration) (due bool) {
	if !accepted {
		credential = ""
	}
	last := v.last(s)
	due = last.credential != credential || time.Since(last.shared) >= stale
	// A stranger's guesses at ids must not fill the cache.
	if due && (accepted || last.credential != "") {
		v.recent.Add(s.Key, verdict{credential, time.Now()})
	}
	return due || !accepted
}

// Forget drops the verdict on a subject that is gone.
func (v *Verdicts) Forget(key store.SessionKey) { v.recent.Remove(key) }

// ForgetStale drops the least used verdicts while they are stale, as [Verdicts.Note]
// means it. It is for subjects whose end a replica does not hear of.
func (v *Verdicts) ForgetStale(stale time.Duration) {
	for {
		key, oldest, ok := v.recent.GetOldest()
		if !ok || time.Since(oldest.shared) < stale {
			return
		}
		v.Forget(key)
	}
}

func (v *Verdicts) last(s Subject) verdict {
	last, _ := v.recent.Get(s.Key)
	return cmp.Or(last, verdict{s.Founder, s.Created})
}

// Share stores a verdict. The write also renews the subject's session.
func (v *Verdicts) Share(ctx context.Context, s Subject, credential schema.Digest, accepted bool) {
	if !accepted {
		// A refusal of some other credential says nothing of the accepted one.
		if !v.WasAccepted(ctx, s, credential) {
			return
		}
		credential = ""
	}
	_, err := v.store.Append(ctx, store.AppendRequest{
		Key: s.Key.Key(schema.StreamAccepted), Events: schema.EncodeState(schema.Accepted{Credential: credential}),
		Options: store.StreamOptions{Lifetime: TrustPeriod},
	})
	if err == nil || errors.Is(err, store.ErrSessionClosed) {
		return
	}
	if ctx.Err() == nil {
		v.store.Log.Warn("the server's verdict on a credential was not shared", "cause", err)
	}
	if accepted && !journal.IsPermanent(err) && v.AcceptedHere(s, credential) {
		v.recent.Add(s.Key, verdict{credential: credential}) // so that the next request tries again
	}
}

// WasAccepted reports whether the server accepted this credential last, on any
// replica, and within the trust period.
func (v *Verdicts) WasAccepted(ctx context.Context, s Subject, credential schema.Digest) bool {
	last, index, err := journal.Register[schema.Accepted]{Store: v.store, Key: s.Key.Key(schema.StreamAccepted)}.Get(ctx)
	if index < 0 && time.Since(s.Created) < TrustPeriod {
		last.Credential = s.Founder
	}
	return err == nil && last.Credential.Equal(credential)
}

// AcceptedHere is WasAccepted as far as this replica knows, however long ago.
func (v *Verdicts) AcceptedHere(s Subject, credential schema.Digest) bool {
	return v.last(s).credential.Equal(credential)
}

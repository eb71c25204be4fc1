package keyed

import (
	"context"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

// tally counts a caller's live keys. Anonymous callers are everybody, so only a filling store limits them.
type tally struct {
	*Keys

	who caller
}

func (c *claimant) tally() tally { return tally{c.Keys, c.who} }

func (t tally) key(ctx context.Context) (store.Key, error) {
	sum, err := t.Secret.Sum(ctx, "keys", t.who.identity)
	return schema.TallySession(t.Store.Tenant, sum).Key(schema.StreamTally), err
}

func (t tally) check(ctx context.Context, limit int) error {
	if t.who.Anonymous {
		return nil
	}
	key, err := t.key(ctx)
	if err != nil {
		return journal.Fault(err)
	}
	switch info, err := t.Store.Stat(ctx, key); {
	case err != nil && !journal.IsMissing(err):
		return journal.Fault(err)
	case info.Next-info.First >= int64(limit):
		return errLimit
	}
	return nil
}

func (t tally) add(ctx context.Context) {
	if t.who.Anonymous {
		return
	}
	key, err := t.key(ctx)
	if err == nil {
		lasting := store.StreamOptions{Lifetime: time.Duration(t.lifetime.Load())}
		_, err = t.Store.Append(ctx, store.AppendRequest{Key: key, Events: [][]byte{nil}, Options: lasting})
	}
	t.Report.Background(ctx, "an idempotency key was not counted", "", err)
}

// unwatched counts the runs here that have outlived the request that started them, for each session or caller.
type unwatched struct {
	mu   sync.Mutex
	runs map[schema.Digest]int
}

func (u *unwatched) count(owner schema.Digest) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.runs[owner]
}

func (u *unwatched) add(owner schema.Digest, n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.runs[owner] += n
	if u.runs[owner] == 0 {
		delete(u.runs, owner)
	}
}

// track counts a run from when ctx ends until its release, which it returns in place of the given one.
func (u *unwatched) track(ctx context.Context, owner schema.Digest, release func()) func() {
	stop := context.AfterFunc(ctx, func() { u.add(owner, 1) })
	return sync.OnceFunc(func() {
		if !stop() {
			u.add(owner, -1)
		}
		release()
	})
}

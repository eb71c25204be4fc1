package auth

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

// usageInterval is how long a reading of a tenant's usage is trusted. On a
// shared Redis, it is how long other daemons' writes can go unseen.
const usageInterval = time.Second

// account is what a tenant is using. Between readings of the store it counts
// writes generously, and it reads again before it refuses on that count.
type account struct {
	store     store.EventStore
	tenant    string
	followers atomic.Int64

	mu      sync.Mutex
	used    int64
	pending int64 // admitted, not yet finished
	readAt  time.Time
	changed bool // since the reading
}

// reserve admits a write of up to n bytes. Call settle when it has finished.
func (a *account) reserve(ctx context.Context, n, quota int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.readAt) > usageInterval || a.changed && a.used+a.pending+n > quota {
		used, err := a.store.Usage(ctx, a.tenant)
		if err != nil {
			return err
		}
		a.used, a.readAt, a.changed = used, time.Now(), false
	}
	if a.used+a.pending+n > quota {
		return fmt.Errorf("%w: the tenant's quota is %d bytes; purge or close what is no longer needed", store.ErrLimit, quota)
	}
	a.pending += n
	return nil
}

func (a *account) settle(n int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pending, a.used, a.changed = a.pending-n, a.used+n, true
}

// creationCost is the most that creating a stream, and its session, can cost.
func creationCost(key store.Key, opts store.StreamOptions) int64 {
	n := store.SessionOverhead + store.StreamOverhead + len(key.Tenant) + len(key.Session) + len(key.Stream)
	for name, value := range opts.Attrs {
		n += len(name) + len(value)
	}
	return int64(n)
}

func appendCost(req *store.AppendRequest) int64 {
	n := creationCost(req.Key, req.Options)
	for _, data := range req.Events {
		n += store.EventOverhead + int64(len(data))
	}
	return n
}

func restoreCost(req *store.RestoreRequest) int64 {
	n := creationCost(req.Session.Key.Key(""), store.StreamOptions{})
	if req.Stream != nil {
		n = creationCost(req.Stream.Key, req.Stream.Options)
	}
	for _, event := range req.Events {
		n += store.EventOverhead + int64(len(event.Data))
	}
	return n
}

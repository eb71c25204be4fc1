package call

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
)

// Calls are the calls of one replica.
type Calls struct{ cfg *Config }

// New returns a replica's calls.
func New(cfg Config) *Calls {
	cfg.running, cfg.answersElsewhere = &running{bySession: map[string]map[*call]struct{}{}}, new(atomic.Bool)
	return &Calls{&cfg}
}

// Post serves a POST. It returns an error only if it has not begun a response.
func (cs *Calls) Post(ctx context.Context, w http.ResponseWriter, v *session.Visit) error {
	cfg := cs.cfg
	if len(v.In.Requests) == 0 {
		return cs.postNotices(ctx, w, v)
	}
	if cfg.running.detached(v.ID(), cfg.MaxDetached) >= cfg.MaxDetached {
		return fault.ErrDetached
	}
	if err := v.CheckSubscriptions(); err != nil {
		return err
	}
	v.In.Shed()
	read := (*reader).post
	switch request, err := cfg.Keys.Find(v.In); {
	case err != nil:
		return err
	case request != nil && v.StoreDown:
		return fault.ErrStore
	case request != nil:
		read = func(r *reader) (*protocol.Answer, error) { return r.join(request) }
	}
	c := newCall(cfg, v, v.In.Requests)
	c.room = v.In.Share()
	if !cfg.start(c, func() { c.run(read) }) {
		c.room.Release()
		return fault.ErrStopped
	}
	left, err := c.deliver(ctx, w)
	if left && cfg.running.detached(v.ID(), cfg.MaxDetached) > cfg.MaxDetached {
		c.stop(fault.ErrDetached)
	}
	return err
}

// Greet stores and delivers the answer to a handshake. One that was answered with JSON
// has no story, so that its session still shows in the store as one that has never been used.
func (cs *Calls) Greet(ctx context.Context, w http.ResponseWriter, g session.Greeting) error {
	story.Of(ctx).Admit(g.Visit.ID(), g.Visit.State())
	c := newCall(cs.cfg, g.Visit, g.Visit.In.Requests)
	defer c.stop(nil)
	c.head.Store(&g.Header)
	c.receive(c.newPump().Screen(g.Messages))
	c.finish(fault.ErrBroken)
	_, err := c.deliver(ctx, w)
	return err
}

// start runs a call in the background, known to cancellations, limits and a drain, unless the replica is closing.
func (cfg *Config) start(c *call, run func()) bool {
	done, told := cfg.Life.Track(cfg.Life.Alive), c.story.Work()
	cfg.running.add(c)
	end := func() {
		c.stop(nil)
		cfg.running.remove(c)
		told()
		done()
	}
	started := cfg.Life.Go(func() { defer end(); run() })
	if !started {
		end()
	}
	return started
}

// running are the calls that a replica holds.
type running struct {
	mu        sync.Mutex
	bySession map[string]map[*call]struct{}
}

func (r *running) add(c *call) {
	id := c.visit.ID()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bySession[id] == nil {
		r.bySession[id] = map[*call]struct{}{}
	}
	r.bySession[id][c] = struct{}{}
}

func (r *running) remove(c *call) {
	id := c.visit.ID()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.bySession[id], c)
	if len(r.bySession[id]) == 0 {
		delete(r.bySession, id)
	}
}

// detached counts a session's calls that have no client, once the limit is in reach.
func (r *running) detached(session string, limit int) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.bySession[session]) >= limit {
		for c := range r.bySession[session] {
			if c.feed.detached.Load() && c.ctx.Err() == nil {
				count++
			}
		}
	}
	return count
}

// find returns the call that has a request with that id, or nil.
func (r *running) find(session string, id jsonrpc.ID) *call {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.bySession[session] {
		if c.requests.Find(id) >= 0 && c.ctx.Err() == nil {
			return c
		}
	}
	return nil
}

package story

import (
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

const (
	// Labels are forgotten when they are this many or this old, so that they follow the store's secret.
	maxLabels, labelAge = 4 << 10, time.Minute

	// maxLookups bounds what strangers with made-up credentials can ask of the store.
	maxLookups = 8
)

// labels are those of the credentials that calls with no session have lately come with.
type labels struct {
	mu      sync.Mutex
	since   time.Time
	known   map[schema.Digest]string
	lookups int
}

// get returns a known label, or else reports whether it may be looked up. put must then follow.
func (l *labels) get(credential schema.Digest) (label string, lookUp bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) > labelAge || len(l.known) >= maxLabels {
		l.since, l.known = time.Now(), map[schema.Digest]string{}
	}
	label, known := l.known[credential]
	if known || l.lookups == maxLookups {
		return label, false
	}
	l.lookups++
	return "", true
}

func (l *labels) put(credential schema.Digest, label string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known[credential] = label
	l.lookups--
}

// Label gives a call with no session its caller's label. identify is used only for a new
// credential, and the call does not wait for the store then, so a very quick one may have no label.
func (c *Call) Label(credential schema.Digest, identify func() (identity string, anonymous bool)) {
	r, wanted := c.recorder, false
	c.change(func() { wanted = c.isStored() && !r.cfg.Unstored || r.cfg.AccessLog != nil })
	if !wanted {
		return
	}
	give := func(label string) { c.change(func() { c.note.Caller = label }) }
	label, lookUp := r.labels.get(credential)
	if !lookUp {
		give(label)
		return
	}
	found := func(index schema.IndexID) {
		r.labels.put(credential, index.Label())
		give(index.Label())
	}
	identity, anonymous := identify()
	if anonymous {
		found(schema.AnonymousIndex)
		return
	}
	r.cfg.Life.Go(func() {
		index, err := r.cfg.Secret.CallerIndex(r.cfg.Life.Alive, identity)
		if err != nil && !r.cfg.Life.Alive.Over() {
			r.cfg.Store.Log.Warn("some calls' stories will not name their caller", "cause", err)
		}
		found(index)
	})
}

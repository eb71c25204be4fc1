package timeline

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/store"
)

const (
	// listingBytes bounds how much of the directory a page searches, which is about 2,000 entries.
	listingBytes = 256 << 10

	// spareLookups bounds the sessions that a page asks about and then leaves out.
	spareLookups = 150

	// listingDelay is the longest that a replica takes to list a session. What is put under its prefix later was never listed.
	listingDelay = 3 * time.Minute
)

// Matches reports whether the filter selects an entry.
func (f Filter) Matches(e Entry) bool {
	_, name := e.parse()
	fold := func(text string) string { return strings.ToLower(strings.TrimFunc(text, isStray)) }
	id := func(text string) bool { prefix, _ := normalize(text); return strings.HasPrefix(name, prefix) }
	client := func(text string) bool {
		return strings.Contains(fold(e.Client.Name+" "+e.Client.Version), fold(text)) || strings.Contains(fold(e.Client.Name+"/"+e.Client.Version), fold(text))
	}
	caller := func(text string) bool { return strings.HasPrefix(fold(e.Caller), fold(text)) }
	tool := func(text string) bool { return strings.Contains(fold(e.Tool), fold(text)) }
	return id(f.ID) && client(f.Client) && caller(f.Caller) && tool(f.Tool) && (id(f.Text) || client(f.Text) || caller(f.Text) || tool(f.Text))
}

// listCursor is a place in the directory, and after its end a place in the store.
type listCursor struct {
	Event int64 `json:"e,omitempty"` // the directory is read backwards from here
	Taken int   `json:"t,omitempty"` // of that event's entries

	Scanning bool   `json:"s,omitempty"`
	Token    []byte `json:"p,omitempty"` // need not be text
	Last     string `json:"l,omitempty"` // the short name of the last on that page that has been dealt with
}

// lister makes one page of a list.
type lister struct {
	Reader
	Query

	at       listCursor
	listings *log[schema.Listings]
	prefix   string // the start of the id that is wanted, if it is enough to choose a stream of the directory
	prefixes map[string][]prefixed
	lookups  int
	entries  []Entry
}

// List returns a page of a tenant's sessions or tasks: those in the directory, the newest first, and then the others.
func (r Reader) List(ctx context.Context, q Query) (page Entries, err error) {
	stream := map[Kind]string{KindSession: schema.StreamSessions, KindTask: schema.StreamTasks}[q.Kind]
	if stream == "" {
		return page, fmt.Errorf("%w: a list is of sessions or of tasks", store.ErrInvalid)
	}
	if q.Limit, err = checkLimit(q.Limit); err != nil {
		return page, err
	}
	l := &lister{Reader: r, Query: q, prefixes: map[string][]prefixed{}}
	if l.listings, err = openLog[schema.Listings](ctx, r, directory(q.Tenant).Key(stream)); err != nil {
		return page, err
	}
	if l.at.Event = l.listings.Next - 1; q.Cursor != "" {
		if l.at, err = decodeCursor[listCursor](q.Cursor); err != nil || l.at.Taken < 0 {
			return page, errCursor
		}
	}
	if name, _ := normalize(q.ID); len(name) >= schema.PrefixLength && schema.IsNamePrefix(name) {
		l.prefix = name
	}
	switch {
	case l.at.Scanning:
	case l.prefix != "":
		err = l.fromPrefix(ctx)
	default:
		err = l.fromListings(ctx)
	}
	done := false
	if err == nil && l.at.Scanning {
		done, err = l.fromStore(ctx)
	}
	if !done {
		page.Next = encodeCursor(l.at)
	}
	page.Entries = l.entries
	return page, err
}

// room returns how many more sessions the page may ask about at once.
func (l *lister) room() int { return min(l.Limit-len(l.entries), l.Limit+spareLookups-l.lookups) }

func (l *lister) ref(name string) Ref {
	if l.Kind == KindTask {
		return Ref{schema.TaskKey(l.Tenant, name).SessionKey()}
	}
	return Ref{schema.SessionKey(l.Tenant, name)}
}

// keep completes entries, and adds to the page those that still exist and match.
func (l *lister) keep(ctx context.Context, entries []Entry, complete func(context.Context, *Entry) error) error {
	l.lookups += len(entries)
	err := each(ctx, entries, complete)
	l.entries = append(l.entries, slices.DeleteFunc(entries, func(e Entry) bool { return e.Info.Key.Session == "" || !l.Matches(e) })...)
	return err
}

func (l *lister) addInfo(ctx context.Context, e *Entry) (err error) {
	e.Info, err = l.Store.StatSession(ctx, e.Key)
	return unlessGone(err)
}

func (l *lister) fromListings(ctx context.Context) error {
	var wanted []Entry
	for l.listings.has(l.at.Event) && l.room() > 0 && l.listings.spent < listingBytes {
		event, err := l.listings.at(ctx, l.at.Event)
		if err != nil {
			return err
		}
		all := event.State.Entries
		for ; l.at.Taken < len(all) && len(wanted) < l.room(); l.at.Taken++ {
			listing := all[len(all)-1-l.at.Taken]
			if e := (Entry{Ref: l.ref(listing.Name), Client: listing.Client, Caller: listing.Caller, Tool: listing.Tool}); l.Matches(e) {
				wanted = append(wanted, e)
			}
		}
		if l.at.Taken >= len(all) {
			l.at = listCursor{Event: l.at.Event - 1}
		}
		if len(wanted) == l.room() {
			if err := l.keep(ctx, wanted, l.addInfo); err != nil {
				return err
			}
			wanted = nil
		}
	}
	if !l.listings.has(l.at.Event) {
		l.at = listCursor{Scanning: true}
	}
	return l.keep(ctx, wanted, l.addInfo)
}

// fromPrefix goes on after the last that it gave, since newer ones come before it.
func (l *lister) fromPrefix(ctx context.Context) error {
	all, err := l.under(ctx, l.prefix)
	if err != nil {
		return err
	}
	var wanted []Entry
	for _, p := range slices.Backward(all) {
		if kind, name := p.parse(); kind == l.Kind && strings.HasPrefix(name, l.prefix) {
			wanted = append(wanted, Entry{Ref: p.Ref})
		}
	}
	if l.at.Last != "" {
		last := slices.IndexFunc(wanted, func(e Entry) bool { return e.Short() == l.at.Last })
		if wanted = wanted[last+1:]; last < 0 {
			wanted = nil // it has expired, and so have the older ones
		}
	}
	for len(wanted) > 0 && l.room() > 0 {
		n := min(len(wanted), l.room())
		l.at.Last = wanted[n-1].Short()
		err := l.keep(ctx, wanted[:n], func(ctx context.Context, e *Entry) (err error) {
			if err = l.addInfo(ctx, e); err == nil && e.Info.Key.Session != "" {
				*e, err = l.Describe(ctx, e.Info)
			}
			return err
		})
		if wanted = wanted[n:]; err != nil {
			return err
		}
	}
	if len(wanted) == 0 {
		l.at = listCursor{Scanning: true}
	}
	return nil
}

func (l *lister) under(ctx context.Context, name string) (all []prefixed, err error) {
	all, ok := l.prefixes[name[:schema.PrefixLength]]
	if !ok {
		l.lookups++
		all, err = l.underPrefix(ctx, l.Tenant, name)
		l.prefixes[name[:schema.PrefixLength]] = all
	}
	return all, err
}

// fromStore goes through one page of the store's own listing for what the directory lacks.
func (l *lister) fromStore(ctx context.Context) (done bool, err error) {
	infos, next, err := l.Store.ListSessions(ctx, store.Scope{Tenant: l.Tenant}, store.Page{Token: string(l.at.Token)})
	if err != nil {
		return false, err
	}
	infos = slices.DeleteFunc(infos, func(info store.SessionInfo) bool {
		e := Entry{Ref: Ref{info.Key}}
		return e.Kind() != l.Kind || !(Filter{ID: l.ID}).Matches(e)
	})
	infos = infos[1+slices.IndexFunc(infos, func(info store.SessionInfo) bool { return Ref{info.Key}.Short() == l.at.Last }):]
	isListed, err := l.listed(ctx)
	if err != nil {
		return false, err
	}
	for _, info := range infos {
		listed, err := isListed(info)
		if err != nil || l.room() <= 0 && !listed {
			return false, err
		}
		if !listed {
			err = l.keep(ctx, []Entry{{}}, func(ctx context.Context, e *Entry) (err error) {
				*e, err = l.Describe(ctx, info)
				e.Unlisted = true
				return err
			})
		}
		if l.at.Last = (Ref{info.Key}).Short(); err != nil || l.lookups > l.Limit+spareLookups {
			return false, err
		}
	}
	l.at = listCursor{Scanning: true, Token: []byte(next)}
	return next == "", nil
}

// listed returns the test for whether the directory has given a session already.
func (l *lister) listed(ctx context.Context) (func(store.SessionInfo) (bool, error), error) {
	if l.prefix == "" && l.listings.Bytes <= listingBytes {
		all := map[string]bool{}
		for i := l.listings.First; i < l.listings.Next; i++ {
			event, err := l.listings.at(ctx, i)
			if err != nil {
				return nil, err
			}
			for _, listing := range event.State.Entries {
				all[l.ref(listing.Name).Key.Session] = true
			}
		}
		return func(info store.SessionInfo) (bool, error) { return all[info.Key.Session], nil }, nil
	}
	// A session is listed and put under its prefix in one round, and the two expire together.
	return func(info store.SessionInfo) (bool, error) {
		_, name := Ref{info.Key}.parse()
		all, err := l.under(ctx, name)
		return slices.ContainsFunc(all, func(p prefixed) bool {
			return p.Key.Session == info.Key.Session && (l.prefix != "" || p.time.Sub(info.Created) < listingDelay)
		}), err
	}, nil
}

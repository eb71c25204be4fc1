package store

import (
	"context"
	"fmt"
	"iter"
)

// Page selects part of a listing. A page may be short, or empty, without
// being the last.
type Page struct {
	Token string // empty, or as returned with the page before
	Size  int    // the most entries to return; zero means [MaxPageSize]
}

// Validate reports a page that no store accepts.
func (p Page) Validate() error {
	switch {
	case p.Size < 0:
		return fmt.Errorf("%w: page size is negative", ErrInvalid)
	case p.Size > MaxPageSize:
		return fmt.Errorf("%w: page size is %d; the limit is %d", ErrLimit, p.Size, MaxPageSize)
	}
	return nil
}

// Scope selects whose sessions are listed.
type Scope struct {
	Tenant     string
	AllTenants bool // overrides Tenant
}

// Validate reports a scope that no store accepts.
func (s Scope) Validate() error { return validateID("tenant", s.Tenant) }

// Sessions yields every page of [EventStore.ListSessions].
func Sessions(ctx context.Context, s EventStore, scope Scope) iter.Seq2[SessionInfo, error] {
	return paged(func(p Page) ([]SessionInfo, string, error) { return s.ListSessions(ctx, scope, p) })
}

// Streams yields every page of [EventStore.ListStreams].
func Streams(ctx context.Context, s EventStore, key SessionKey) iter.Seq2[StreamInfo, error] {
	return paged(func(p Page) ([]StreamInfo, string, error) { return s.ListStreams(ctx, key, p) })
}

func paged[T SessionInfo | StreamInfo](list func(Page) ([]T, string, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var page Page
		for {
			items, next, err := list(page)
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			page.Token = next
		}
	}
}

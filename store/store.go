// Package store defines streamd's event store: ordered streams of opaque
// events, grouped in sessions, that give an exact replay or an explicit error
// and never a silent gap.
//
// The implementations are in store/memory, store/bolt, store/redis and client.
package store

import (
	"context"
	"iter"
)

// EventStore keeps ordered streams of events. It is safe for concurrent use.
//
// Open, Append, Seal and Touch renew a session's idle time; reads do not.
// Every call that names a stream of a closed session fails with
// [ErrSessionClosed]. A refused call changes nothing.
type EventStore interface {
	// Open creates the stream with opts if it is missing, and describes it.
	// An existing stream keeps its options and counts as written now.
	Open(ctx context.Context, key Key, opts StreamOptions) (StreamInfo, error)

	// Append stores all of the request's events or none. It does not keep the
	// event slices, though it may still be reading them after it has returned
	// [ErrOutcomeUnknown].
	Append(ctx context.Context, req AppendRequest) (AppendResult, error)

	// After yields, in order, the events whose index is greater than index;
	// -1 is the start. An index at or past the end is an empty replay. If any
	// wanted event is gone, it yields [ErrEventsPurged] in that event's place
	// and stops. The caller owns each event's data.
	After(ctx context.Context, key Key, index int64, opts AfterOptions) iter.Seq2[Event, error]

	// Purge drops the stream's events up to and including through. It never
	// changes the next index, even if through is past the end.
	Purge(ctx context.Context, key Key, through int64) error

	// Seal ends an existing stream: followers finish and appends fail with
	// [ErrSealed]. Sealing twice is no error.
	Seal(ctx context.Context, key Key) error

	// CloseSession drops the session's streams and leaves a tombstone for the
	// session lifetime, even if the session never existed. Closing twice is no
	// error and does not extend the tombstone.
	CloseSession(ctx context.Context, key SessionKey) error

	// Touch renews an existing session's idle time.
	Touch(ctx context.Context, key SessionKey) error

	// Restore writes exported state. It is idempotent.
	Restore(ctx context.Context, req RestoreRequest) error

	// Stat describes a stream.
	Stat(ctx context.Context, key Key) (StreamInfo, error)

	// StatSession describes a session or its tombstone.
	StatSession(ctx context.Context, key SessionKey) (SessionInfo, error)

	// ListStreams returns a page of a session's streams in byte order of
	// their ids, and the next page's token, which is empty after the last.
	ListStreams(ctx context.Context, key SessionKey, page Page) ([]StreamInfo, string, error)

	// ListSessions returns a page of sessions and tombstones in no stated
	// order, and the next page's token. A session that exists throughout a
	// listing appears in it at least once.
	ListSessions(ctx context.Context, scope Scope, page Page) ([]SessionInfo, string, error)

	// Usage returns the bytes that a tenant holds, counted as for the size caps.
	Usage(ctx context.Context, tenant string) (int64, error)

	// Ping reports, without retrying, whether the store can serve calls.
	Ping(ctx context.Context) error

	// Close releases the store. Followers and later calls get [ErrUnavailable].
	Close() error
}

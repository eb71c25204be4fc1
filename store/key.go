package store

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// SessionKey names a session. Ids are compared byte for byte.
type SessionKey struct {
	Tenant  string // may be empty
	Session string
}

// Key names a stream. Ids are compared byte for byte.
type Key struct {
	Tenant  string // may be empty
	Session string
	Stream  string // may be empty
}

// Key names one of the session's streams.
func (k SessionKey) Key(stream string) Key {
	return Key{Tenant: k.Tenant, Session: k.Session, Stream: stream}
}

// SessionKey names the stream's session.
func (k Key) SessionKey() SessionKey {
	return SessionKey{Tenant: k.Tenant, Session: k.Session}
}

// Validate reports an id that no store accepts.
func (k SessionKey) Validate() error {
	if k.Session == "" {
		return fmt.Errorf("%w: session id is empty", ErrInvalid)
	}
	if err := validateID("tenant", k.Tenant); err != nil {
		return err
	}
	return validateID("session id", k.Session)
}

// Validate reports an id that no store accepts.
func (k Key) Validate() error {
	if err := k.SessionKey().Validate(); err != nil {
		return err
	}
	return validateID("stream id", k.Stream)
}

func validateID(field, id string) error {
	if len(id) > MaxIDBytes {
		return fmt.Errorf("%w: %s is %d bytes; the limit is %d", ErrLimit, field, len(id), MaxIDBytes)
	}
	if !utf8.ValidString(id) {
		return fmt.Errorf("%w: %s is not valid UTF-8", ErrInvalid, field)
	}
	return nil
}

// ReservedPrefix starts the session and stream ids under which package resume
// keeps its own records. A store treats them like any other id.
const ReservedPrefix = "streamd:"

// Reserved reports whether either id starts with [ReservedPrefix]. Code that
// builds a key from what an MCP client sent must refuse such a key.
func (k Key) Reserved() bool {
	return strings.HasPrefix(k.Session, ReservedPrefix) || strings.HasPrefix(k.Stream, ReservedPrefix)
}

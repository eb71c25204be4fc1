package store

import "time"

// Limits of every store. Past one, a call fails with [ErrLimit].
const (
	MaxEventBytes  = 16 << 20 // one event
	MaxBatchBytes  = 32 << 20 // the events of one Append or Restore
	MaxBatchEvents = 4096     // events in one Append or Restore
	MaxIDBytes     = 512      // a tenant, session id or stream id
	MaxAttrs       = 32       // attributes of a stream
	MaxAttrBytes   = 16 << 10 // their names and values together
	MaxPageSize    = 1000     // entries in a page of a listing

	// MaxIndex is the highest index that a writer may state. It keeps every
	// index exact as a float64, which is all that Lua and JavaScript have.
	MaxIndex = 1 << 52
)

// RetryWindow is how long a stream remembers a [Producer]'s latest append.
const RetryWindow = 5 * time.Minute

// What the size caps charge on top of payloads, ids and attributes, so that
// empty events and empty streams cannot pile up for free.
const (
	EventOverhead   = 64
	StreamOverhead  = 256
	SessionOverhead = 512
)

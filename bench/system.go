package main

import (
	"context"
	"fmt"
	"math/rand/v2"
)

// system is a server at one setting, and the way to talk to it.
type system struct {
	name, setting string
	start         func(*rig) (eventLog, error)
}

// eventLog is the work that every system is given.
type eventLog interface {
	// append returns once the event is acknowledged. last ends the stream,
	// where the system has such a notion.
	append(ctx context.Context, s stream, event []byte, last bool) error

	// replay visits the events that the stream holds.
	replay(ctx context.Context, s stream, visit func([]byte)) error

	// follow visits events from the first, as they come, until ctx ends.
	follow(ctx context.Context, s stream, visit func([]byte)) error
}

// stream names a stream with ids as long as the Go SDK's.
type stream struct {
	session, name string
	subject       string // both in one, for the systems that have no sessions
	shard         int    // spreads streams evenly, for a system that is faster so
}

func newID() string { return fmt.Sprintf("%016x%010x", rand.Uint64(), rand.Uint64()>>24) }

func newStream(session string) stream {
	name := newID()
	return stream{session: session, name: name, subject: session + "." + name}
}

// newEvent returns bytes that no layer can compress.
func newEvent(size int) []byte {
	event := make([]byte, size)
	for i := range event {
		event[i] = byte(rand.Uint32())
	}
	return event
}

// checkReplay fails unless the stream holds exactly so many events of that size.
func checkReplay(ctx context.Context, events eventLog, s stream, count, size int) error {
	var gotCount, gotBytes int
	err := events.replay(ctx, s, func(event []byte) { gotCount, gotBytes = gotCount+1, gotBytes+len(event) })
	if err == nil && (gotCount != count || gotBytes != count*size) {
		err = fmt.Errorf("%d events of %d bytes were acknowledged, but %d events and %d bytes replayed", count, size, gotCount, gotBytes)
	}
	return err
}

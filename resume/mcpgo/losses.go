package mcpgo

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"

	"github.com/mcp-streamd/streamd/store"
)

// lossBuckets makes a table of 1 MiB.
const lossBuckets = 1 << 18

// losses counts failed appends. mcp-go carries on after one, and the store's
// numbering shows no hole. So every id and stored event bears its stream's
// count, and a replay across which the count changes is refused.
//
// Streams share counters by hash, so that no outage can exhaust memory. A
// collision costs an explicit error, never a wrong replay.
type losses struct {
	writer uint32
	seed   maphash.Seed
	counts []atomic.Uint32
}

func newLosses(buckets int) *losses {
	return &losses{writer: rand.Uint32(), seed: maphash.MakeSeed(), counts: make([]atomic.Uint32, buckets)}
}

func (l *losses) counter(key store.Key) *atomic.Uint32 {
	return &l.counts[maphash.Comparable(l.seed, key)%uint64(len(l.counts))]
}

func (l *losses) add(key store.Key) { l.counter(key).Add(1) }

func (l *losses) mark(key store.Key) mark {
	return mark(l.writer)<<32 | mark(l.counter(key).Load())
}

// since reports whether this writer has failed an append since it gave out m.
func (l *losses) since(key store.Key, m mark) bool {
	return uint32(m>>32) == l.writer && m != l.mark(key)
}

// mark is a writer and its count of losses, 32 bits each.
type mark uint64

// header starts a stored event, with the format's version.
func (m mark) header() []byte { return fmt.Appendf(nil, "1 %016x ", uint64(m)) }

func (m mark) wrap(message []byte) []byte { return append(m.header(), message...) }

// unwrap returns the message of an event that was stored under m.
func (m mark) unwrap(event []byte) (message []byte, ok bool) {
	return bytes.CutPrefix(event, m.header())
}

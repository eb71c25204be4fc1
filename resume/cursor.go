package resume

import (
	"crypto/rand"
	"math"
	"strconv"
	"strings"

	"github.com/mcp-streamd/streamd/store"
)

// endIndex is the index in the id of an error event that is not stored. No
// stream gets that far, and resuming from it is answered with 405.
const endIndex = store.MaxIndex + 1

const nameLength = 26

// newName returns an unguessable name for a session or a stream.
func newName() string { return rand.Text()[:nameLength] }

// isName keeps what a client sends apart from the names of streamd's own
// records, which are all in lower case.
func isName(s string) bool {
	return len(s) == nameLength && strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// cursor is an event id: a stream's name, an underscore and a decimal index.
type cursor struct {
	stream string
	index  int64

	// padded spells the index with a leading zero. The Go client gives up on
	// a stream whose id is the same after five reconnects, and the other
	// spelling is a new id that costs no write and skips no event.
	padded bool
}

func (c cursor) String() string {
	separator := "_"
	if c.padded {
		separator = "_0"
	}
	return c.stream + separator + strconv.FormatInt(c.index, 10)
}

func parseCursor(id string) (cursor, error) {
	stream, digits, _ := strings.Cut(id, "_")
	if !isName(stream) || digits == "" || strings.Trim(digits, "0123456789") != "" {
		return cursor{}, errCursor
	}
	index, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		index = math.MaxInt64 // past the end, however far
	}
	return cursor{stream: stream, index: index, padded: len(digits) > 1 && digits[0] == '0'}, nil
}

package timeline

import (
	"cmp"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/mcp-streamd/streamd/internal/base/seal"
	"github.com/mcp-streamd/streamd/store"
)

var errCursor = fmt.Errorf("%w: the cursor is not from this list, or is too old; start again from the first page", store.ErrInvalid)

const defaultLimit, maxLimit = 50, 500

func checkLimit(limit int) (int, error) {
	if limit < 0 || limit > maxLimit {
		return 0, fmt.Errorf("%w: a page has 1 to %d entries", store.ErrInvalid, maxLimit)
	}
	return cmp.Or(limit, defaultLimit), nil
}

type cursor interface{ listCursor | callCursor }

// cursorKey seals cursors. The store's tokens in them can have a whole id, and a made-up one could ask for any amount of reading.
var cursorKey = sync.OnceValue(seal.NewKey)

func encodeCursor[T cursor](c T) string {
	data, _ := json.Marshal(c) // these are plain structs
	return cursorKey().Seal(data)
}

func decodeCursor[T cursor](text string) (c T, err error) {
	data, ok := cursorKey().Open(text)
	if !ok || json.Unmarshal(data, &c) != nil {
		return c, errCursor
	}
	return c, nil
}

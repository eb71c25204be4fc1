package timeline

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"sync"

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

// cursorCipher seals cursors. The store's tokens in them can have a whole id, and a made-up one could ask for any amount of reading.
var cursorCipher = sync.OnceValue(func() cipher.AEAD {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // none of these three can fail
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
})

func encodeCursor[T cursor](c T) string {
	data, _ := json.Marshal(c) // these are plain structs
	return base64.RawURLEncoding.EncodeToString(cursorCipher().Seal(nil, nil, data, nil))
}

func decodeCursor[T cursor](text string) (c T, err error) {
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err == nil {
		data, err = cursorCipher().Open(nil, nil, data, nil)
	}
	if err != nil || json.Unmarshal(data, &c) != nil {
		return c, errCursor
	}
	return c, nil
}

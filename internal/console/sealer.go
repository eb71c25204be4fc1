package console

import (
	"encoding/base64"

	"github.com/mcp-streamd/streamd/internal/base/seal"
)

// The first character of a handle.
const openHandle, sealedHandle = "n", "s"

// sealer lets a link name what may be a secret. Its key is the process's own, since the console stores nothing.
type sealer struct{ key seal.Key }

func newSealer() sealer { return sealer{seal.NewKey()} }

// handle returns a word for a URL, the same each time. That of a text too short to be a secret works in any process.
func (s sealer) handle(text string) string {
	if len(text) < secretLength {
		return openHandle + base64.RawURLEncoding.EncodeToString([]byte(text))
	}
	return sealedHandle + s.key.Seal([]byte(text))
}

// open is the inverse of handle. No handle stands for no text.
func (s sealer) open(handle string) (string, error) {
	if handle == "" {
		return "", nil
	}
	if handle[:1] == openHandle {
		if text, err := base64.RawURLEncoding.DecodeString(handle[1:]); err == nil {
			return string(text), nil
		}
	} else if text, ok := s.key.Open(handle[1:]); ok {
		return string(text), nil
	}
	return "", errStaleLink
}

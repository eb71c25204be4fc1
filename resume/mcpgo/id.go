package mcpgo

import (
	"fmt"
	"net/url"

	"github.com/mcp-streamd/streamd/store"
)

// eventID is what a client resumes from.
type eventID struct {
	epoch  store.Epoch
	mark   mark
	index  int64
	stream string
}

const idNumbers = "%x_%x_%d_"

// String escapes the stream's id, which goes into an SSE field and a header.
func (id eventID) String() string {
	return fmt.Sprintf(idNumbers, uint64(id.epoch), uint64(id.mark), id.index) + url.QueryEscape(id.stream)
}

func parseEventID(text string) (eventID, error) {
	var id eventID
	// Text that is malformed in any way fails the comparison below.
	_, _ = fmt.Sscanf(text, idNumbers+"%s", &id.epoch, &id.mark, &id.index, &id.stream)
	id.stream, _ = url.QueryUnescape(id.stream)
	if id.epoch == 0 || id.index < 0 || id.String() != text {
		return eventID{}, fmt.Errorf("%w: malformed event id", store.ErrInvalid)
	}
	return id, nil
}

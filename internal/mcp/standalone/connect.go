package standalone

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/retry"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream/sdks"
	"github.com/mcp-streamd/streamd/store"
)

const (
	// replayPatience is how long the server has to show that it can resume.
	replayPatience = 2 * time.Second

	// hangUpTime lets the server notice that the last connection is gone. Some
	// give a second one a stream that stays silent.
	hangUpTime = 100 * time.Millisecond

	// A gap is announced once the new connection has lasted for settleTime, or
	// has waited headerTime on a server that sends no headers before an event.
	settleTime = 200 * time.Millisecond
	headerTime = time.Second
)

func (h *holder) place(cursor string) string { return strconv.Itoa(h.at.Generation) + " " + cursor }

// cursor is the inverse of place. It is empty for another generation's.
func (h *holder) cursor(place string) string {
	if cursor, ours := strings.CutPrefix(place, h.place("")); ours {
		return cursor
	}
	return ""
}

// open asks the server for its stream, from where the last holder left it.
func (h *holder) open(ctx context.Context, first bool) (_ *upstream.Stream, err error) {
	const maxConflicts = 5
	next, sum, err := h.catchUp(ctx, &h.trail)
	h.writer.Next = max(h.writer.Next, next)
	if err != nil {
		return nil, journal.Fault(err)
	}
	last := h.cursor(h.trail.Upstream)
	src := upstream.NewStream(schema.Position{Cursor: last, Message: last, Earlier: h.cursor(h.trail.Earlier), Sum: sum})
	for attempt := range (retry.Policy{First: 20 * time.Millisecond, Max: time.Second}).Attempts(ctx) {
		// 409 is a server that has not yet noticed that the last holder is gone.
		if err = h.connect(ctx, src, first); !fault.RejectedWith(err, http.StatusConflict) || attempt == maxConflicts {
			break
		}
	}
	return src, err
}

// catchUp moves a trail to the end of the stream, which is ahead of the register unless its holder has left.
// It returns the next index, and the last message's checksum if that is stored as the server sent it.
func (e *end) catchUp(ctx context.Context, trail *schema.Trail) (next int64, sum uint64, err error) {
	const tail = 16
	info, err := e.Store.Stat(ctx, e.key)
	if err == nil {
		err = e.Store.Scan(ctx, e.key, max(info.First, info.Next-tail)-1, info.Epoch, func(event store.Event) error {
			rec, _ := schema.Decode(event) // one that cannot be read has no place
			trail.Reach(rec.Upstream)
			sum = 0
			if rec.Kind == schema.KindMessage && e.Relay.Filter == nil && !(jsonrpc.Message{Raw: rec.Data}).Get("id").Exists() {
				sum = upstream.Checksum(rec.Data)
			}
			return nil
		})
	}
	if errors.Is(err, store.ErrNotFound) || journal.IsEvicted(err) {
		return info.Next, 0, nil
	}
	return info.Next, sum, err
}

// connect resumes the server's stream if it can. Otherwise it opens a new one,
// and there is a gap, unless this is the session's first.
func (h *holder) connect(ctx context.Context, src *upstream.Stream, first bool) (err error) {
	defer func() {
		h.gap.postpone()
		if err == nil {
			h.gap.announceAfter(settleTime)
		}
	}()
	if src.Cursor != "" {
		err := h.Server.Rejoin(ctx, src, h.at, h.get, replayPatience, h.gap.owe)
		if err == nil || fault.IsGone(err) || fault.IsDenial(err) || fault.RejectedWith(err, http.StatusConflict) {
			return err
		}
		if sdks.Server(src.Cursor, src.Retry).Restarts && !upstream.CannotResume(err) {
			return err // starting anew would repeat all that the client has had
		}
		src.Cursor, src.Earlier = "", ""
	}
	h.gap.owed = !first
	if !first && !retry.Sleep(ctx, hangUpTime) {
		return context.Cause(ctx)
	}
	h.gap.announceAfter(headerTime)
	err = h.Server.Connect(ctx, src, h.at, h.get)
	if fault.RejectedWith(err, http.StatusMethodNotAllowed, http.StatusNotFound) {
		return fault.ErrMethod
	}
	return err
}

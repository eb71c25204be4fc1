package storecheck

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/store"
)

type kind string

const (
	opAppend kind = "append"
	opRead   kind = "read"
	opFollow kind = "follow"
	opStat   kind = "stat"
	opPurge  kind = "purge"
	opSeal   kind = "seal"
	opClose  kind = "close"
)

// op is one call on a stream, as its caller saw it.
type op struct {
	kind      kind
	call, ret time.Time
	err       error

	payloads [][]byte // of an append; each is unique
	expected *int64   // of a conditional append
	cursor   int64    // what a read or follow starts after, or a purge goes through

	stored store.AppendResult
	info   store.StreamInfo
	events []store.Event
}

// history is every call on one session, which has one stream.
type history struct {
	key   store.Key
	epoch store.Epoch
	ops   []*op
}

func (o *op) replays() bool { return o.kind == opRead || o.kind == opFollow }

// reached is the last index that a replay covered.
func (o *op) reached() int64 {
	if len(o.events) == 0 {
		return o.cursor
	}
	return o.events[len(o.events)-1].Index
}

// inDoubt reports whether a change that failed may have been made all the same.
// A closed session answers a retry without saying what became of the first try.
func (o *op) inDoubt() bool {
	if o.kind == opAppend {
		return errors.Is(o.err, store.ErrOutcomeUnknown) || errors.Is(o.err, store.ErrSessionClosed)
	}
	return o.err != nil
}

func (o *op) String() string {
	var asked, got string
	switch o.kind {
	case opAppend:
		asked, got = fmt.Sprintf("%d from %s", len(o.payloads), label(o.payloads[0])), fmt.Sprint("at ", o.stored.Index)
		if o.expected != nil {
			asked += fmt.Sprint(" if next is ", *o.expected)
		}
	case opRead, opFollow:
		asked, got = fmt.Sprintf("after %d, %d events to %d", o.cursor, len(o.events), o.reached()), "end"
	case opStat:
		got = fmt.Sprintf("first %d, next %d, sealed %t", o.info.First, o.info.Next, o.info.Sealed)
	case opPurge:
		asked = fmt.Sprint("through ", o.cursor)
	default:
	}
	if o.err != nil {
		got = strings.ReplaceAll(o.err.Error(), "\n", "; ")
	}
	const clock = "15:04:05.000000"
	return fmt.Sprintf("%s-%s %s(%s) %s", o.call.Format(clock), o.ret.Format(clock), o.kind, asked, got)
}

func (h *history) String() string {
	var b strings.Builder
	for _, o := range h.ops {
		fmt.Fprintln(&b, o)
	}
	return b.String()
}

// label is the part of a payload that names it.
func label(payload []byte) string {
	name, _, _ := strings.Cut(string(payload[:min(len(payload), 64)]), " ")
	return fmt.Sprintf("%q", name)
}

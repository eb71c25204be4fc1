package mcpcheck

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

// listener reads a session's standalone stream, over however many connections it takes.
type listener struct {
	check

	until  atomic.Pointer[time.Time] // it ends with the first message that was sent after this
	cursor string
	heard  chan struct{} // after each message, and closed at the end

	source   string         // of the last message
	received map[string]int // the last message of each source
	warned   bool           // since the last message
	healed   bool           // since that warning
}

// listen starts a listener. The server never stops talking, so each message is expected
// work. catchUp returns when it has had all that the server has sent so far.
func (a actor) listen(ctx context.Context) (catchUp func()) {
	l := &listener{check: check{actor: a}, received: map[string]int{}, heard: make(chan struct{})}
	listening, stop := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		defer close(l.heard)
		for !l.over && listening.Err() == nil {
			l.connect(listening)
		}
	})
	group.Go(func() {
		defer stop()
		for more := true; more; {
			a.w.Ledger.Expect(ctx, ledger.Recovers, l, func(ctx context.Context) {
				defer context.AfterFunc(ctx, stop)()
				_, more = <-l.heard
			})
		}
	})
	return func() {
		l.until.Store(new(time.Now()))
		group.Wait()
	}
}

// connect makes one request, and hangs up now and then.
func (l *listener) connect(ctx context.Context) {
	_ = l.exchange(ctx, &l.log, getFrom(l.cursor), func(e event) bool { // whatever ends it, the answer is to resume
		switch {
		case e.status >= http.StatusInternalServerError || e.status == http.StatusConflict:
			backOff(ctx)
		case !e.streamed:
			l.violate(ledger.Durable, "was refused")
		case e.Exists():
			l.receive(e)
		}
		if e.id != "" {
			l.cursor = e.id
		}
		return !l.over && (l.cursor == "" || !l.oneIn(12))
	})
	if !l.over {
		l.dawdle(ctx)
	}
}

// receive is the checker. After its first message a listener gets each one once
// and in order, or else a warning and a list_changed in place of those that are
// missing. A restored session is a new source, so a gap comes before it too.
func (l *listener) receive(e event) {
	switch method := e.Get("method").Str; {
	case e.Get("params.logger").Str == "streamd":
		l.warned, l.healed = true, false
		l.count(Gaps)
		return
	case method == "notifications/tools/list_changed":
		l.healed = l.warned
		return
	}
	var m remark
	_ = json.Unmarshal([]byte(e.Get("params.message").Str), &m) // any other message has no client
	follows := l.source == "" || m.Source == l.source && m.Number == l.received[m.Source]+1
	switch {
	case m.Client+"/standalone" != l.name:
		l.violate(ledger.Intact, "got a message that was not for it")
	case m.Number <= l.received[m.Source]:
		l.violate(ledger.HeardOnce, "got a message again, or out of order")
	case !follows && !l.warned:
		l.violate(ledger.GapAnnounced, "missed messages with no warning")
	case !follows && !l.healed:
		l.violate(ledger.GapAnnounced, "missed messages, and was not told that its list of tools may have changed")
	}
	l.source, l.received[m.Source], l.warned, l.healed = m.Source, m.Number, false, false
	l.count(Heard)
	l.heard <- struct{}{}
	if until := l.until.Load(); until != nil && m.Sent.After(*until) {
		l.over = true
	}
}

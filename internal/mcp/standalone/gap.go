package standalone

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// pendingGap is a gap that a holder has yet to store. It waits for the next
// connection to stand: what a client then asks for is no longer stale, and a
// server that closes every stream at once causes no warnings.
type pendingGap struct {
	store func() error
	owed  bool // the holder may touch it only while no timer runs

	timer *time.Timer
	fired chan struct{}
}

func (g *pendingGap) announceAfter(d time.Duration) {
	if !g.owed {
		return
	}
	g.fired = make(chan struct{})
	g.timer = time.AfterFunc(d, func() {
		defer close(g.fired)
		g.owed = g.store() != nil
	})
}

// postpone stops the timer, or waits until it has stored the gap.
func (g *pendingGap) postpone() {
	if g.timer != nil && !g.timer.Stop() {
		<-g.fired
	}
	g.timer = nil
}

// owe makes the gap come before the next message.
func (g *pendingGap) owe() {
	g.postpone()
	g.owed = true
}

// flush stores the gap now, if one is owed.
func (g *pendingGap) flush() error {
	g.postpone()
	if !g.owed {
		return nil
	}
	g.owed = false
	return g.store()
}

// heal replaces each record that stands for missing messages with a warning,
// and with every notification that could have been among them.
func (r *reader) heal(ctx context.Context, records []schema.Record) ([]schema.Record, error) {
	isGap := func(rec schema.Record) bool { return rec.Kind == schema.KindGap || rec.Kind == schema.KindFault }
	if !slices.ContainsFunc(records, isGap) {
		return records, nil
	}
	r.Report.Log.Info("a standalone stream has a gap", report.SessionAttr(r.visit.ID()))
	r.Report.Background(ctx, "a gap is announced for the subscriptions that were last known", r.visit.ID(), r.visit.Refresh(ctx))
	notices := gapNotices(r.visit.State())
	if err := r.visit.Recheck(ctx); err != nil { // after a login, the subscriptions may be somebody else's
		return nil, err
	}
	var healed []schema.Record
	for _, rec := range records {
		if isGap(rec) {
			// Only the last has the event id, so a client that is cut among them gets all again.
			last := len(notices) - 1
			healed = append(healed, notices[:last]...)
			rec.Kind, rec.Data = schema.KindMessage, notices[last].Data
		}
		healed = append(healed, rec)
	}
	return healed, nil
}

func gapNotices(state *schema.Session) []schema.Record {
	notices := []schema.Record{{Kind: schema.KindMessage, Data: upstream.GapWarning().Raw}}
	add := func(method, params string) {
		notices = append(notices, schema.Record{Kind: schema.KindMessage, Data: jsonrpc.NewRequest("", method, params).Raw})
	}
	for _, list := range state.Lists {
		add("notifications/"+list+"/list_changed", "")
	}
	for _, uri := range slices.Sorted(maps.Keys(state.Subscriptions)) {
		add(protocol.Updated, `{"uri":`+jsonrpc.Quote(uri)+`}`)
	}
	return notices
}

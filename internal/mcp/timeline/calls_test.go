package timeline_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/timeline"
	"github.com/mcp-streamd/streamd/store"
)

// busySession has three replicas make calls, and write their notes late and in rounds of any size.
// It returns whether each call has a note.
func busySession(f *fixture, random *rand.Rand, ref timeline.Ref, skews [3]time.Duration) map[string]bool {
	noted := map[string]bool{}
	var pending [3][]schema.Note
	roundEvery := []int{1, 10, 400}[random.IntN(3)]
	for range random.IntN(900) {
		f.wait(time.Duration(random.IntN(3)*random.IntN(20)) * time.Millisecond)
		r := random.IntN(3)
		name, kind := schema.NewCallName(f.time().Add(skews[r])), random.IntN(10)
		if kind == 0 {
			name = schema.NewName() // the first release's
		}
		if kind < 6 {
			f.queueStream(ref, call{name: name, outcome: fault.OK})
		}
		if noted[name] = kind > 1; noted[name] {
			pending[r] = append(pending[r], noteOf(name, fault.OK))
		}
		if r = random.IntN(3); random.IntN(roundEvery*(1+r*r)) == 0 {
			f.notes(ref, fmt.Sprint(r), pending[r]...)
			pending[r] = nil
		}
	}
	for r := range pending {
		f.notes(ref, fmt.Sprint(r), pending[r]...)
	}
	f.flush()
	f.append(ref.Key.Key(schema.NewName()), []byte("a standalone stream"))
	return noted
}

func TestPagesGiveEachCallOnce(t *testing.T) {
	t.Parallel()
	for seed := range uint64(40) {
		f, random := newFixture(t), rand.New(rand.NewPCG(seed, 0))
		ref := f.session(schema.NewName(), "c")
		var skews [3]time.Duration
		if seed%4 == 0 {
			skews = [3]time.Duration{-2 * time.Second, 0, 3 * time.Second}
		}
		noted := busySession(f, random, ref, skews)

		var got []string
		for q := (timeline.CallQuery{Limit: 1 + random.IntN(120)}); ; {
			page := must(f.Calls(f.ctx, ref, q))
			for _, c := range page.Calls {
				got = append(got, c.Name)
				if seed%4 != 0 && noted[c.Name] != (c.Delivery == timeline.Delivered) {
					t.Fatalf("seed %d: a call with a note (%v) is %q", seed, noted[c.Name], c.Delivery)
				}
			}
			if q.Cursor = page.Next; q.Cursor == "" {
				break
			}
			equal(t, "a page that is not the last is full", len(page.Calls) >= q.Limit, true)
			// A later call must not disturb the pages, and may be among them only where the first release's names come before it.
			f.wait(4 * time.Second)
			later := call{name: schema.NewCallName(f.time()), outcome: fault.OK}
			if later.name < got[len(got)-1] {
				f.queueStream(ref, later)
				f.flush()
				f.notes(ref, "0", noteOf(later.name, fault.OK))
			}
		}
		if seed%4 != 0 && !slices.IsSorted(got) {
			t.Errorf("seed %d: the calls are out of order", seed)
		}
		slices.Sort(got)
		if len(got) != len(noted) || len(slices.Compact(slices.Clone(got))) != len(noted) {
			t.Fatalf("seed %d: %d calls were given, of %d", seed, len(got), len(noted))
		}
		for _, name := range got[:min(len(got), 500)] {
			if random.IntN(10) == 0 && noted[name] != (must(f.Call(f.ctx, ref, name)).Delivery == timeline.Delivered) {
				t.Fatalf("seed %d: Call did not find a note", seed)
			}
		}
		all, more, err := f.Latest(f.ctx, ref, 1<<30)
		if err != nil || more || len(all) < len(noted) {
			t.Errorf("seed %d: Latest gave %d of %d calls: %v", seed, len(all), len(noted), err)
		}
	}
}

func TestDeliveryClaimsOnlyWhatIsKnown(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		stream string // its outcome, "live", "silent" or none
		note   string // "ended", "open" or none
		marks  string // KIND@REPLICA[=OUTCOME]
		want   string
	}{
		"quick":                        {"ok", "ended", "", "result, delivered"},
		"JSON":                         {"", "ended", "", "result, delivered"},
		"slow JSON":                    {"", "open", "", "no end is recorded, "},
		"abandoned JSON":               {"", "open", "cut@a ended@a=ok", "result, undelivered"},
		"story lost":                   {"ok", "", "", "result, "},
		"marks not there yet":          {"ok", "open", "", "result, "},
		"being delivered":              {"ok", "open", "ended@a=ok", "result, "},
		"abandoned":                    {"ok", "open", "cut@a ended@a=ok", "result, undelivered"},
		"abandoned, and still running": {"live", "open", "cut@a", "still running, "},
		"sent away":                    {"ok", "open", "sent_away@a ended@a=ok", "result, undelivered"},
		"resumed":                      {"ok", "open", "cut@a ended@a=ok resumed@b delivered@b", "result, delivered"},
		"resumed, and no more said":    {"ok", "open", "cut@a resumed@b ended@a=ok", "result, "},
		"cut noticed after the resume": {"ok", "open", "resumed@a cut@a ended@a=ok", "result, "},
		"cut twice":                    {"ok", "open", "cut@a resumed@b cut@b ended@a=ok", "result, undelivered"},
		"replayed after delivery":      {"ok", "ended", "resumed@b cut@b", "result, delivered"},
		"only a resume is told":        {"ok", "", "resumed@b delivered@b", "result, delivered"},
		"first connection untold":      {"ok", "", "resumed@b cut@b", "result, "},
		"replica lost":                 {"silent", "open", "", "failed: its replica died, undelivered"},
		"taken over and abandoned":     {"ok", "open", "resumed@b taken_over@b cut@b ended@b=ok", "result, undelivered"},
		"taken over after a restart":   {"ok", "open", "resumed@a taken_over@a cut@a ended@a=ok", "result, undelivered"},
		"given an error instead":       {"ok", "open", "failed@a=unavailable ended@a=ok", "result, undelivered"},
		"fenced replica's end":         {"ok", "open", "resumed@b taken_over@b ended@b=ok delivered@b ended@a=broken", "result, delivered"},
		"fenced while another runs":    {"live", "open", "resumed@b taken_over@b ended@a=broken", "still running, "},
		"the store failed meanwhile":   {"silent", "open", "ended@a=ok delivered@a", "result, delivered"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			ref, c := f.session(schema.NewName(), "c"), call{name: schema.NewCallName(f.time()), lease: test.stream, replica: "a"}
			f.append(store.Key{Session: schema.LeaseSession, Stream: "live"}, nil)
			if test.stream == "ok" {
				c.outcome = fault.OK
			}
			if test.stream != "" {
				f.queueStream(ref, c)
				f.flush()
			}
			if test.note != "" {
				f.notes(ref, "a", noteOf(c.name, map[string]fault.Outcome{"ended": fault.OK}[test.note]))
			}
			// Replicas write apart, so the marks are stored out of order.
			for i, text := range slices.Backward(strings.Fields(test.marks)) {
				text, outcome, _ := strings.Cut(text, "=")
				kind, replica, _ := strings.Cut(text, "@")
				mark := schema.Mark{Kind: schema.MarkKind(kind), Replica: replica, Time: f.time().Add(time.Duration(i) * time.Second)}
				mark.Outcome = fault.Outcome(outcome)
				f.append(ref.Key.Key(schema.MarksStream(c.name)), schema.EncodeState(mark)...)
			}
			for _, got := range []timeline.Call{must(f.Call(f.ctx, ref, c.name)), must(f.Calls(f.ctx, ref, timeline.CallQuery{})).Calls[0]} {
				equal(t, "the call", got.Summary()+", "+string(got.Delivery), test.want)
				equal(t, "its request", got.Requests[0], timeline.Request{ID: "1", Method: "tools/call", Tool: "work"})
			}
		})
	}
}

func TestFirstReleasesLostCallHasNoDelivery(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ref, name := f.session(schema.NewName(), "c"), schema.NewName()
	f.queueStream(ref, call{name: name, lease: "silent"})
	f.flush()
	c := must(f.Call(f.ctx, ref, name))
	equal(t, "outcome", c.Outcome, fault.Lost)
	equal(t, "delivery", c.Delivery, timeline.NotRecorded)
}

func TestListOfCallsReadsNoLargePayload(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ref := f.session(schema.NewName(), "c")
	for i := range 3 {
		f.wait(time.Second)
		name := schema.NewCallName(f.time())
		f.queueStream(ref, call{name: name, outcome: fault.Error, data: make([]byte, 1<<20)})
		if i > 0 {
			f.notes(ref, "a", noteOf(name, []fault.Outcome{fault.Error, ""}[i-1]))
		}
		if i > 1 {
			f.append(ref.Key.Key(schema.MarksStream(name)), schema.EncodeState(schema.Mark{Kind: schema.MarkEnded, Ending: schema.Ending{Outcome: fault.Error}})...)
		}
	}
	f.flush()
	for thorough, want := range map[bool]string{false: "error error ", true: "error error error"} {
		var got []string
		_, bytes := f.cost(func() {
			for _, c := range must(f.Calls(f.ctx, ref, timeline.CallQuery{Thorough: thorough})).Calls {
				got = append(got, string(c.Outcome))
			}
		})
		equal(t, "outcomes", strings.Join(got, " "), want)
		equal(t, "large events read", bytes>>20, map[bool]int64{true: 1}[thorough])
	}
}

func TestBadRequestsForCalls(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ref := f.session(schema.NewName(), "c")
	madeUp := base64.RawURLEncoding.EncodeToString([]byte(`{"u":[{"i":0,"r":true}]}`))
	for _, q := range []timeline.CallQuery{{Cursor: "?"}, {Cursor: "W10"}, {Cursor: madeUp}, {Limit: -1}, {Limit: 501}} {
		if _, err := f.Calls(f.ctx, ref, q); !errors.Is(err, store.ErrInvalid) {
			t.Errorf("%+v: %v", q, err)
		}
	}
	for _, name := range []string{"", schema.StreamRecord, schema.NewName()} {
		if _, err := f.Call(f.ctx, ref, name); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("call %q: %v", name, err)
		}
	}
}

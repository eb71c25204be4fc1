package mcpcheck_test

import (
	"context"
	"strings"
	"testing"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/integration/faults/mcpcheck"
	"github.com/mcp-streamd/streamd/internal/testkit/faultystore"
	"github.com/mcp-streamd/streamd/store"
)

func TestSoundProxyPasses(t *testing.T) {
	t.Parallel()
	enough := map[string]int64{
		mcpcheck.Deleted: 3, mcpcheck.ResumedResults: 10, mcpcheck.SDKResults: 3, mcpcheck.Heard: 50,
		mcpcheck.TaskEnds + "completed": 5, mcpcheck.TaskEnds + "cancelled": 1, mcpcheck.TaskAnswers: 2,
		mcpcheck.KeysWithResult: 8, mcpcheck.Resumable: 10,
	}
	drive(t, mcpcheck.Workload{Sessions: 1, SDKSessions: 1, Tasks: 2, Keys: 1, OnlyProxiesFail: true}, defect{}, func(l *ledger.Ledger) bool {
		if len(l.Violations()) > 0 || l.Count(mcpcheck.Errors)+l.Count(mcpcheck.Gaps)+l.Count(mcpcheck.Reruns)+l.Count(mcpcheck.TaskEnds+"failed") > 0 {
			t.Errorf("something failed without a fault: %v\n%s", l.Violations(), l)
			return true
		}
		for what, want := range enough {
			if l.Count(what) < want {
				return false
			}
		}
		return true
	})
}

// broken is a proxy with a defect, and the violation that must come of it.
type broken struct {
	defect  defect
	promise ledger.Promise
	detail  string
}

func catch(t *testing.T, w mcpcheck.Workload, proxies map[string]broken) {
	t.Helper()
	for name, proxy := range proxies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drive(t, w, proxy.defect, func(l *ledger.Ledger) bool {
				for _, v := range l.Violations() {
					if v.Promise == proxy.promise && strings.Contains(v.Detail, proxy.detail) {
						return true
					}
				}
				return false
			})
		})
	}
}

func TestBrokenCallsAreCaught(t *testing.T) {
	t.Parallel()
	catch(t, mcpcheck.Workload{Sessions: 1}, map[string]broken{
		"resumes one event late":  {defect{store: shifted(1)}, ledger.NoSilentGap, "step"},
		"resumes one event early": {defect{store: shifted(-1)}, ledger.ExactlyOnce, "step again"},
		"ignores DELETE":          {defect{store: faultystore.Faults{CloseSession: neverClose}}, ledger.StaysClosed, "DELETE"},
		"forgets streams":         {defect{store: faultystore.Failing(faultystore.Stat, store.ErrNotFound)}, ledger.Durable, "unknown"},
		"never wakes a resume":    {defect{store: faultystore.Faults{After: neverWake}, hangs: true}, ledger.CallEnds, "not ended"},
	})
}

const warning = `data: {"jsonrpc":"2.0","method":"notifications/message","params":{"level":"warning","logger":"streamd"}}` + "\n\n"

func TestBrokenStandaloneStreamsAreCaught(t *testing.T) {
	t.Parallel()
	const remark, healing = `data: .*"remarks".*\n\n`, `data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}` + "\n\n"
	catch(t, mcpcheck.Workload{Sessions: 1}, map[string]broken{
		"drops a message":            {defect{front: rewrites(5, remark, "\n")}, ledger.GapAnnounced, "no warning"},
		"warns, but heals nothing":   {defect{front: rewrites(5, remark, warning)}, ledger.GapAnnounced, "list of tools"},
		"heals only the first gap":   {defect{front: rewrites(5, remark, warning+healing+warning)}, ledger.GapAnnounced, "list of tools"},
		"restores with no warning":   {defect{front: rewrites(5, `source\\":\\"`, "${0}other")}, ledger.GapAnnounced, "no warning"},
		"refuses a listener":         {defect{front: refusesGets}, ledger.Durable, "standalone was refused"},
		"repeats a message":          {defect{front: rewrites(5, remark, "$0$0")}, ledger.HeardOnce, "again"},
		"goes back to the first":     {defect{front: rewrites(5, `number\\":\d+`, `number\":1`)}, ledger.HeardOnce, "out of order"},
		"falls silent":               {defect{front: rewrites(1, remark, "\n"), hangs: true}, ledger.Recovers, "standalone has not ended"},
		"mixes up sessions' streams": {defect{front: rewrites(5, `client\\":\\"`, "${0}other")}, ledger.Intact, "not for it"},
	})
}

func TestBrokenTasksAreCaught(t *testing.T) {
	t.Parallel()
	becomes := func(nth int64, status, other string) defect {
		return defect{front: rewrites(nth, `"status":"`+status+`"`, `"status":`+other)}
	}
	const failed = `"failed","error":{"code":-32603}`
	catch(t, mcpcheck.Workload{Tasks: 3}, map[string]broken{
		"fails a task that has completed": {becomes(2, "completed", failed), ledger.TaskEndsOnce, "after it had ended"},
		"fails a task with no error":      {becomes(1, "completed", `"failed"`), ledger.TaskEndsOnce, "no error"},
		"cancels a task by itself":        {becomes(1, "completed", `"cancelled"`), ledger.TaskEndsOnce, "by nobody"},
		"fails a task that waits":         {becomes(2, "input_required", failed), ledger.InputKept, "did not wait"},
		"fails a task that waits long":    {defect{front: late(becomes(1, "input_required", failed).front)}, ledger.InputKept, "did not wait"},
		"never asks its client":           {defect{back: alters(`"asks":true`, `"asks":false`)}, ledger.InputKept, "with no answer"},
		"mixes up tasks":                  {defect{front: rewrites(3, `"taskId":"streamd-`, "${0}A")}, ledger.Intact, "another task's state"},
		"ignores a cancellation":          {defect{front: swallows("tasks/cancel")}, ledger.TaskEndsOnce, "was cancelled"},
		"loses an answer":                 {defect{front: swallows("tasks/update")}, ledger.InputKept, "asks again"},
		"loses the server's state":        {defect{back: rewrites(1, `"requestState":"`, "${0}x")}, ledger.InputKept, "went on with"},
		"continues a call twice":          {defect{back: sends(2, "inputResponses")}, ledger.RerunAllowed, "ran twice"},
		"mixes up results":                {defect{front: rewrites(1, `"text":"`, "${0}other")}, ledger.Intact, "another call's result"},
		"forgets tasks":                   {defect{front: rewrites(1, `"taskId":"streamd-`, "${0}A")}, ledger.Durable, "unknown"},
		"takes all callers for one":       {defect{front: drops("Authorization")}, ledger.Private, "another caller"},
		"never notifies":                  {defect{front: rewrites(1, "notifications/tasks", "other"), hangs: true}, ledger.TaskEndsOnce, "not ended"},
	})
}

func TestBrokenTakeoversAndRerunsAreCaught(t *testing.T) {
	t.Parallel()
	const plain, named = `"name":"count"`, `"name":"` + mcpcheck.NamedTool + `"`
	startsOver := defect{back: sends(2, named), front: rewrites(1, `"progress":5\b`, `"progress":1`)}
	catch(t, mcpcheck.Workload{Sessions: 1, OnlyProxiesFail: true}, map[string]broken{
		"gives up before the result":   {defect{back: rewrites(1, `data: .*"result":{"content".*\n`, "")}, ledger.TakenOver, "could have been resumed"},
		"reruns what it may not":       {defect{back: sends(2, plain)}, ledger.RerunAllowed, "may not be run again"},
		"runs a tool four times":       {defect{back: sends(4, named)}, ledger.RerunAllowed, "ran 4 times"},
		"warns of a gap that is none":  {defect{front: rewrites(5, `data: .*"progressToken":"session.*\n\n`, "${0}"+warning)}, ledger.TakenOver, "warned of a gap"},
		"shows a rerun from its start": {startsOver, ledger.RerunAllowed, "backwards"},
	})
}

func TestBrokenKeysAreCaught(t *testing.T) {
	t.Parallel()
	catch(t, mcpcheck.Workload{Keys: 1}, map[string]broken{
		"ignores the header":          {defect{front: drops("Idempotency-Key")}, ledger.OncePerKey, "ran twice"},
		"ignores the key in _meta":    {defect{front: alters("idempotencyKey", "other")}, ledger.OncePerKey, "ran twice"},
		"gives repeats other results": {defect{front: rewrites(2, `"text":"[A-Z2-7]{26}"`, `"text":"other"`)}, ledger.OncePerKey, "another result"},
		"takes other arguments":       {defect{front: swallows("misuse")}, ledger.OncePerKey, "other arguments"},
	})
}

func shifted(by int64) faultystore.Faults {
	return faultystore.Faults{After: func(ctx context.Context, s store.EventStore, key store.Key, index int64, opts store.AfterOptions) faultystore.Events {
		if opts.Follow && index > 0 && index < store.MaxIndex && key.Stream != "listener" {
			index += by
		}
		return s.After(ctx, key, index, opts)
	}}
}

func neverClose(context.Context, store.EventStore, store.SessionKey) error { return nil }

func neverWake(ctx context.Context, s store.EventStore, key store.Key, index int64, opts store.AfterOptions) faultystore.Events {
	if opts.Follow {
		<-ctx.Done()
	}
	return s.After(ctx, key, index, opts)
}

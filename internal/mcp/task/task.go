// Package task gives a server the Tasks extension: a slow tools/call of revision
// 2026-07-28 is answered with a task, which any replica can report, continue or cancel.
package task

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/keyed"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

// Rule says when a tool's calls become tasks. Package resume publishes these.
type Rule int

// The rules.
const (
	WhenSlow Rule = iota
	Never
	Always
	Required
)

// Config is what tasks need.
type Config struct {
	Store  *journal.Store
	Claims *journal.Claims
	Server *upstream.Client
	Relay  *relay.Relay
	Gate   *access.Gate
	Keys   *keyed.Keys // may be nil
	Life   *lifecycle.Lifecycle
	Report *report.Reporter

	Secret  *journal.Secret
	Stories *story.Recorder

	Rule                    func(tool string) Rule
	After, TTL, CommitAfter time.Duration
	PerCaller               int

	runners *runners
}

var (
	errNoTask     = badParams(fault.Invalid, "task not found: it is unknown, has expired or is another caller's")
	errGone       = badParams(fault.Purged, "the task has expired, or the store had no room to keep it")
	errID         = badParams(fault.Invalid, "a task id must be a string")
	errResponses  = badParams(fault.Invalid, "inputResponses, and each response in it, must be an object")
	errIDs        = badParams(fault.Limit, "taskIds must be an array of at most 256 ids")
	errLimit      = fault.New(http.StatusTooManyRequests, protocol.CodeInternal, fault.Limit, "the caller is at its limit of running tasks")
	errUnstored   = fault.New(http.StatusServiceUnavailable, protocol.CodeInternal, fault.Unavailable, "the store did not take the task's next step; the request may have run")
	errCapability = fault.New(http.StatusBadRequest, protocol.CodeCapability, fault.Invalid, "the request must declare the extension "+extension)
)

func badParams(outcome fault.Outcome, text string) *fault.Fault {
	return fault.New(http.StatusBadRequest, protocol.CodeParams, outcome, text)
}

// Host serves the extension on one replica.
type Host struct {
	cfg   *Config
	guard guard
}

// New returns a replica's host.
func New(cfg Config) *Host {
	cfg.runners = &runners{cfg: &cfg, count: map[schema.Digest]int{}}
	return &Host{&cfg, guard{&cfg, access.NewVerdicts(cfg.Store)}}
}

// Serve serves a request of revision 2026-07-28 or later, and passes through
// those that have nothing to do with tasks.
func (h *Host) Serve(ctx context.Context, w http.ResponseWriter, in *inbound.Request) error {
	if !in.Batch && len(in.Requests) == 1 {
		switch in.Requests[0].Method {
		case protocol.CallTool:
			return h.serveCall(ctx, w, in)
		case methodGet, methodUpdate, methodCancel:
			return h.serveMethod(ctx, w, in)
		case protocol.Listen:
			return h.serveListen(ctx, w, in)
		case protocol.Discover:
			return h.serveDiscover(ctx, w, in)
		}
	}
	return h.cfg.Keys.PassThrough(ctx, w, in, h.cfg.Relay)
}

// demand refuses a client that has not declared the extension, and names it.
func (h *Host) demand(w http.ResponseWriter, in *inbound.Request) error {
	h.cfg.Report.Fault("request refused", in, errCapability)
	refusal := errCapability.Response(in.Requests[0].ID).With("error.data.requiredCapabilities."+pathExtension, "{}")
	h.cfg.Relay.Write(w, in, protocol.JSON(errCapability.Status, refusal.Raw))
	return nil
}

// Running counts the tasks whose calls this replica has open.
func (h *Host) Running() (total int) {
	h.cfg.runners.mu.Lock()
	defer h.cfg.runners.mu.Unlock()
	for _, n := range h.cfg.runners.count {
		total += n
	}
	return total
}

// runners holds each caller to its limit of running tasks.
type runners struct {
	cfg *Config

	mu    sync.Mutex
	count map[schema.Digest]int // by caller
}

// add returns a runner with no task yet. It takes over done, which a drain may
// already be waiting for, unless that is nil.
func (rs *runners) add(caller access.Caller, done func()) (*runner, error) {
	key := schema.DigestOf("", caller.ID)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.count[key] >= rs.cfg.PerCaller {
		return nil, errLimit
	}
	rs.count[key]++
	claim, release := rs.cfg.Claims.Acquire()
	if done == nil {
		done = rs.cfg.Life.Track(rs.cfg.Life.Alive)
	}
	return &runner{Config: rs.cfg, caller: caller, claim: claim, release: sync.OnceFunc(func() {
		defer done()
		defer release()
		rs.mu.Lock()
		defer rs.mu.Unlock()
		rs.count[key]--
		if rs.count[key] == 0 {
			delete(rs.count, key)
		}
	})}, nil
}

package resume

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/mcp-streamd/streamd/internal/base/budget"
	"github.com/mcp-streamd/streamd/internal/base/logging"
	"github.com/mcp-streamd/streamd/internal/mcp/access"
	"github.com/mcp-streamd/streamd/internal/mcp/call"
	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/journal"
	"github.com/mcp-streamd/streamd/internal/mcp/keyed"
	"github.com/mcp-streamd/streamd/internal/mcp/lifecycle"
	"github.com/mcp-streamd/streamd/internal/mcp/relay"
	"github.com/mcp-streamd/streamd/internal/mcp/report"
	"github.com/mcp-streamd/streamd/internal/mcp/rerun"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
	"github.com/mcp-streamd/streamd/internal/mcp/session"
	"github.com/mcp-streamd/streamd/internal/mcp/standalone"
	"github.com/mcp-streamd/streamd/internal/mcp/story"
	"github.com/mcp-streamd/streamd/internal/mcp/task"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
	"github.com/mcp-streamd/streamd/store"
)

// NewHandler returns a handler for the MCP endpoint that next serves. It
// treats every request as one for that endpoint, whatever its path.
//
// Call [Handler.Drain] and [Handler.Close] before closing s.
func NewHandler(next http.Handler, s store.EventStore, opts ...Option) *Handler {
	c, life := newConfig(opts), lifecycle.New()
	reporter := c.newReporter()
	events := journal.NewStore(s, c.tenant, c.storeHold, life, reporter.Log)
	format := &journal.Format{Store: events, Promised: c.upgraded}
	secret := &journal.Secret{Format: format}
	claims := journal.NewClaims(events, c.replicaTimeout)
	server := c.newServer(next, life, reporter)
	stories := story.New(story.Config{
		Store: events, Format: format, Secret: secret, Life: life, Replica: replicaName(),
		Unstored: c.noStories, AccessLog: c.accessLog, Tracer: c.tracer, Headerless: server.OnDemand,
	})
	out, gate := c.newRelay(server, life, reporter), c.newGate(server, reporter)

	h := &Handler{
		store: s, origins: c.origins, limits: c.limits, memory: (*budget.Budget)(cmp.Or(c.memory, NewMemory(0))),
		life: life, report: reporter, stories: stories, server: server, relay: out, gate: gate,
	}
	h.standalone = &standalone.Streams{
		Store: events, Claims: claims, Server: server, Relay: out, Life: life, Report: reporter,
		Linger: c.linger, Patience: c.commitAfter, NoRestore: c.noRestore,
	}
	if c.idempotency {
		h.keys = keyed.New(keyed.Config{
			Store: events, Secret: secret, Claims: claims, Server: server, Relay: out, Gate: gate, Life: life, Report: reporter,
			PerCaller: c.limits.IdempotencyKeys, MaxDetached: c.limits.DetachedCalls,
		})
	}
	h.sessions = session.New(session.Config{
		Store: events, Claims: claims, Server: server, Relay: out, Gate: gate, Life: life, Report: reporter,
		Stories: stories, Format: format, Secret: secret, MaxHandshake: c.limits.HandshakeBytes, MaxSubscriptions: c.limits.Subscriptions,
		MaxSessions: c.limits.Sessions, NoRestore: c.noRestore, Patience: c.commitAfter, Restored: h.standalone.Reopen, Running: h.keys.Running,
	})
	h.calls = call.New(call.Config{
		Store: events, Claims: claims, Server: server, Relay: out, Gate: gate, Keys: h.keys, Life: life, Report: reporter,
		CommitAfter: c.commitAfter, MaxDetached: c.limits.DetachedCalls, Listened: h.standalone.Wanted,
	})
	h.standalone.Answer = h.calls.Answer
	if t := c.taskSettings; t != nil {
		h.tasks = task.New(task.Config{
			Store: events, Claims: claims, Server: server, Relay: out, Gate: gate, Keys: h.keys, Life: life, Report: reporter,
			Secret: secret, Stories: stories, After: t.After, TTL: t.TTL, PerCaller: t.PerCaller, CommitAfter: c.commitAfter,
			Rule: func(tool string) task.Rule { return task.Rule(t.Tools[tool]) },
		})
	}
	return h
}

// replicaName tells apart the processes of one machine, such as the two of an upgrade.
func replicaName() string {
	host, _ := os.Hostname() // without it, there is still the process
	return schema.Clip(fmt.Sprintf("%s:%d", host, os.Getpid()))
}

func (c *config) newReporter() *report.Reporter {
	// Each distinct message has its own allowance, so callers can flood out neither the log nor each other.
	log := slog.New(logging.Limit(c.logger.Handler()))
	return &report.Reporter{
		Log: log, Advice: logging.NewAdvice(log),
		Observe: func(kind report.Kind, outcome fault.Outcome, took time.Duration) {
			c.observer(Observation{Kind: Kind(kind), Outcome: Outcome(outcome), Duration: took})
		},
	}
}

func (c *config) newServer(next http.Handler, life *lifecycle.Lifecycle, reporter *report.Reporter) *upstream.Client {
	server := &upstream.Client{
		Local: upstream.Handler{Handler: next}, Self: c.peerURL, Instances: c.instances, Life: life,
		Report: reporter, MaxEvent: c.limits.EventBytes, Idle: c.limits.UpstreamIdle, HoldTime: c.upstreamHold,
	}
	if own, ok := next.(upstream.Upstream); ok {
		server.Local = own // streamd's own upstreams need no handler in between
	}
	_, server.OnDemand = next.(upstream.OnDemand)
	server.Local = upstream.FollowSlash(server.Local, reporter.Advice)
	if c.peerURL != "" {
		server.Peers = &upstream.Peers{Secret: string(c.peerSecret), Transport: upstream.NewTransport(), Report: reporter}
	}
	return server
}

func (c *config) newRelay(server *upstream.Client, life *lifecycle.Lifecycle, reporter *report.Reporter) *relay.Relay {
	out := &relay.Relay{
		Server: server, Life: life, Report: reporter,
		Stall: c.limits.ClientStall, KeepAlive: c.keepAlive, PollAfter: c.pollAfter, NoPriming: c.noPriming,
	}
	if c.rerunSafe || len(c.rerunTools) > 0 {
		out.Reruns = rerun.NewPolicy(c.rerunSafe, c.rerunTools, reporter.Log)
	}
	if c.filter != nil {
		out.Filter = func(r *http.Request, method string, data []byte) ([]byte, error) {
			return c.filter(r, Message{method, data})
		}
	}
	return out
}

func (c *config) newGate(server *upstream.Client, reporter *report.Reporter) *access.Gate {
	gate := &access.Gate{
		CredentialHeaders: c.credentialHeaders, AllowAnonymous: c.anonymous, TrustServer: c.callerUpstream, Alone: c.identifyAll,
		Server: server, Report: reporter,
	}
	if c.authorizer != nil {
		gate.Authorizer = func(r *http.Request, method string, data []byte) (bool, error) {
			return c.authorizer(r, Message{method, data})
		}
	}
	if c.caller != nil {
		gate.Caller = func(r *http.Request) (access.Caller, error) {
			caller, err := c.caller(r)
			return access.Caller{ID: caller.ID, Scopes: caller.Scopes}, err
		}
	}
	return gate
}

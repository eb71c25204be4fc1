package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/mcp-streamd/streamd/internal/upstream"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/resume/oauth"
	"github.com/mcp-streamd/streamd/store"
)

const defaultProxyAddr = "127.0.0.1:7421"

type proxyFlags struct {
	serverFlags

	upstreams, passPaths, origins, credentialHeaders []string

	tenant, advertise, peerSecretFile string
	trustForwarded, noRestore         bool

	pollAfter, keepAlive, commitAfter, linger, storeHold, replicaTimeout, grace, drainDelay time.Duration

	tasks                 taskFlags
	limits                resume.Limits
	bodyBytes, eventBytes int64

	callerHeader, introspectionSecretFile string
	oidc                                  oauth.OIDCConfig
	introspection                         oauth.IntrospectionConfig
}

func (f *proxyFlags) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.upstreams, "upstream", nil, "`URL` of one instance's MCP endpoint; repeat it for more, or use dns+http:// for each address of a name")
	f.serverFlags.register(flags, defaultProxyAddr)
	flags.StringVar(&f.tenant, "tenant", "", "the store's tenant; give each MCP server its own")
	flags.StringSliceVar(&f.passPaths, "pass-path", nil, "also pass this `path` to the upstream, unchecked; with a final / all below it")
	flags.StringSliceVar(&f.origins, "allow-origin", []string{"localhost"}, "browser `origin` that may connect, \"localhost\" for any loopback one, or \"*\"")
	flags.BoolVar(&f.trustForwarded, "trust-forwarded", false, "keep the X-Forwarded-* headers that a load balancer sets")

	lifetimeVar(flags, &f.commitAfter, "commit-after", resume.DefaultCommitAfter, "how long a call may be silent before it becomes a resumable stream")
	lifetimeVar(flags, &f.keepAlive, "keep-alive", resume.DefaultKeepAlive, "time between keep-alive comments")
	flags.DurationVar(&f.pollAfter, "poll-after", 0, "tell clients to reconnect once a stream has been open this long (default off)")
	lifetimeVar(flags, &f.linger, "linger", resume.DefaultLinger, "how long the standalone stream is stored after its client disconnects")
	lifetimeVar(flags, &f.storeHold, "store-hold", resume.DefaultStoreHold, "how long a request waits for a failing store")
	lifetimeVar(flags, &f.replicaTimeout, "replica-timeout", resume.DefaultReplicaTimeout, "how long a replica may be silent before others end its calls")
	flags.BoolVar(&f.noRestore, "no-restore", false, "answer 404 for a session that its server has lost, instead of restoring it")
	flags.StringVar(&f.advertise, "advertise", "", "as a sidecar: the `URL` at which other replicas reach this one")
	flags.StringVar(&f.peerSecretFile, "peer-secret-file", "", "as a sidecar: a `file` with the secret that all replicas share")
	flags.DurationVar(&f.drainDelay, "drain-delay", 0, "how long to go on serving, unready, before draining")
	flags.DurationVar(&f.grace, "grace", 25*time.Second, "how long running calls get to finish at shutdown")
	f.tasks.register(flags)

	sizeVar(flags, &f.bodyBytes, "max-body", resume.DefaultBodyBytes, "the largest request body")
	sizeVar(flags, &f.eventBytes, "max-event", resume.MaxEventBytes, "the largest message from the upstream")
	lifetimeVar(flags, &f.limits.UpstreamIdle, "upstream-idle", resume.DefaultUpstreamIdle, "how long the upstream may send nothing on a call")
	flags.IntVar(&f.limits.DetachedCalls, "max-detached-calls", resume.DefaultDetachedCalls, "a session's calls that may outlive their connections")
	lifetimeVar(flags, &f.limits.ClientStall, "client-stall", resume.DefaultClientStall, "how long a client may stall before it is disconnected")

	flags.StringSliceVar(&f.credentialHeaders, "credential-header", nil, "`header` that carries a credential (default Authorization, X-Api-Key and Api-Key, or else Cookie)")
	flags.StringVar(&f.callerHeader, "caller-header", "", "identify callers by this `header`, which a trusted gateway sets")
	flags.StringVar(&f.oidc.Issuer, "caller-oidc-issuer", "", "identify callers by JWT access tokens from the issuer at this `URL`")
	flags.StringVar(&f.oidc.Audience, "caller-oidc-audience", "", "the `audience` that those tokens must have")
	flags.StringVar(&f.introspection.URL, "caller-introspection-url", "", "identify callers by asking this `URL` about their tokens")
	flags.StringVar(&f.introspection.ClientID, "caller-introspection-client", "", "the client `id` to ask with")
	flags.StringVar(&f.introspectionSecretFile, "caller-introspection-secret-file", "", "a `file` with that client's secret")
}

// listed drops the spaces and empty items that a list typed with commas may have.
func listed(items []string) (clean []string) {
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" {
			clean = append(clean, item)
		}
	}
	return clean
}

func (f *proxyFlags) targets() ([]upstream.Target, error) {
	var targets []upstream.Target
	for _, text := range listed(f.upstreams) {
		target, err := upstream.ParseTarget(text)
		if err != nil {
			return nil, fmt.Errorf("--upstream: %w", err)
		}
		targets = append(targets, target)
	}
	if len(targets) == 0 {
		return nil, errors.New("--upstream is required: the URL of the MCP server, such as http://127.0.0.1:3001/mcp")
	}
	return targets, nil
}

func (f *proxyFlags) validate() error {
	for _, origin := range f.origins {
		u, err := url.Parse(origin)
		if origin != "*" && origin != "localhost" && (err != nil || u.Host == "" || strings.Contains(u.Host, "*") || len(u.Path) > 1) {
			return fmt.Errorf("--allow-origin is %q; want a scheme and a host, such as https://app.example.com", origin)
		}
	}
	if err := (store.Scope{Tenant: f.tenant}).Validate(); err != nil {
		return fmt.Errorf("--tenant: %w", err)
	}
	for _, check := range []struct {
		wrong bool
		text  string
	}{
		{slices.ContainsFunc(f.passPaths, func(p string) bool { return p[0] != '/' }), "--pass-path must start with /"},
		{min(f.pollAfter, f.grace, f.drainDelay) < 0, "--poll-after, --grace and --drain-delay cannot be negative"},
		{f.replicaTimeout < 100*time.Millisecond, "--replica-timeout must be at least 100ms"},
		{f.limits.DetachedCalls < 1, "--max-detached-calls must be at least 1"},
		{f.eventBytes > store.MaxEventBytes, "--max-event cannot be above 16 MiB"},
		{f.bodyBytes > math.MaxInt32, "--max-body must be below 2 GiB"},
		{(f.advertise == "") != (f.peerSecretFile == ""), "--advertise and --peer-secret-file go together"},
		{(f.oidc.Issuer == "") != (f.oidc.Audience == ""), "--caller-oidc-issuer and --caller-oidc-audience go together"},
		{f.introspection.URL == "" && f.introspection.ClientID+f.introspectionSecretFile != "", "an introspection client needs --caller-introspection-url"},
		{
			len(listed([]string{f.callerHeader, f.oidc.Issuer, f.introspection.URL})) > 1,
			"choose one of --caller-header, --caller-oidc-issuer and --caller-introspection-url",
		},
	} {
		if check.wrong {
			return errors.New(check.text)
		}
	}
	return nil
}

func (f *proxyFlags) options(ctx context.Context, endpoint string) ([]resume.Option, error) {
	f.origins, f.passPaths = listed(f.origins), listed(f.passPaths)
	if err := f.validate(); err != nil {
		return nil, usageError{err}
	}
	opts, err := f.tasks.options()
	if err != nil {
		return nil, usageError{err}
	}
	caller, err := f.caller(ctx)
	if err != nil {
		return nil, err
	}
	f.limits.BodyBytes, f.limits.EventBytes = int(f.bodyBytes), int(f.eventBytes)
	opts = append(opts,
		resume.WithTenant(f.tenant), resume.WithOrigins(f.origins...), resume.WithLimits(f.limits),
		resume.WithCaller(caller), resume.WithCredentialHeaders(listed(f.credentialHeaders)...),
		resume.WithCommitAfter(f.commitAfter), resume.WithKeepAlive(f.keepAlive), resume.WithPollAfter(f.pollAfter),
		resume.WithLinger(f.linger), resume.WithStoreHold(f.storeHold), resume.WithReplicaTimeout(f.replicaTimeout),
	)
	if f.noRestore {
		opts = append(opts, resume.WithoutRestore())
	}
	if f.advertise == "" {
		return opts, nil
	}
	self, err := url.Parse(f.advertise)
	if err != nil || self.Hostname() == "" || self.User != nil || self.Scheme != "http" && self.Scheme != "https" {
		return nil, usage("--advertise: want this replica's own URL, such as http://10.0.0.7:7421")
	}
	self.Path = cmp.Or(strings.TrimSuffix(self.Path, "/"), endpoint)
	secret, err := readSecret(f.peerSecretFile)
	if err != nil {
		return nil, fmt.Errorf("--peer-secret-file: %w", err)
	}
	if len(secret) < resume.MinPeerSecret {
		return nil, fmt.Errorf("--peer-secret-file: the secret is shorter than %d bytes; make one with 'openssl rand -hex 32'", resume.MinPeerSecret)
	}
	return append(opts, resume.WithPeers(self, secret)), nil
}

// caller returns nil for the default, which is the credential itself.
func (f *proxyFlags) caller(ctx context.Context) (caller resume.CallerFunc, err error) {
	switch {
	case f.callerHeader != "":
		caller = resume.HeaderCaller(f.callerHeader)
	case f.oidc.Issuer != "":
		caller, err = oauth.OIDC(ctx, f.oidc)
	case f.introspection.URL != "":
		if f.introspectionSecretFile != "" {
			secret, err := readSecret(f.introspectionSecretFile)
			if err != nil {
				return nil, fmt.Errorf("--caller-introspection-secret-file: %w", err)
			}
			f.introspection.ClientSecret = string(secret)
		}
		caller, err = oauth.Introspection(f.introspection)
	}
	return caller, err
}

// readSecret ignores what editors add to a file.
func readSecret(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\xef\xbb\xbf"))), err
}

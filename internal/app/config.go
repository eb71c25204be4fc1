package app

import (
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/upstream/httppool"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream/stdio"
	"github.com/mcp-streamd/streamd/internal/rpc/auth"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/resume/oauth"
	"github.com/mcp-streamd/streamd/store"
)

// Config describes one process. Exactly one of Daemon and Proxy is set.
type Config struct {
	Version string
	Logger  *slog.Logger

	Listen  string
	TLS     auth.TLSFiles
	Admin   Admin
	Console Console
	Store   Store

	// MaxMemory is the budget for messages in flight. Zero is a share of the container's limit.
	MaxMemory int64

	// Grace is how long running calls get to finish at shutdown.
	Grace time.Duration

	Daemon *Daemon
	Proxy  *Proxy
}

// Admin describes the listener for metrics and probes.
type Admin struct {
	Listen string // empty for none
	Pprof  bool
}

// Console describes the listener for the web console. It has the process's TLS.
type Console struct {
	Listen    string // empty for none
	TokenFile string // empty to ask for no token
	Hosts     []string
	Payloads  bool
}

// Store describes the process's store.
type Store struct {
	URL      string
	Settings store.Config // Run sets Logger, OnEvict and OnFailure
	KeyFile  string       // empty for no encryption
}

// Daemon makes the process serve its store over gRPC.
type Daemon struct {
	TokenFile string // empty to ask for no token
}

// Proxy makes the process stand before MCP servers. Its own fields hold for
// the whole process, and those of a [Server] for that server alone.
type Proxy struct {
	// TrustForwarded keeps the X-Forwarded-* headers of incoming requests.
	TrustForwarded bool

	// DrainDelay is how long the proxy goes on serving, unready, before it drains.
	DrainDelay time.Duration

	// HeaderBytes caps a request's URL and headers, which are outside the memory budget.
	HeaderBytes int64

	AccessLog *slog.Logger // nil for none

	Sidecar *Sidecar // nil if every replica can reach every upstream

	// Servers is one server with no name, or any number with different names.
	Servers []Server

	// Reload returns the named servers anew, at each SIGHUP. It is nil if they have no file.
	Reload func() ([]Server, error)
}

// Sidecar describes a replica whose upstream the others reach only through it.
type Sidecar struct {
	Advertise url.URL // with no path, it gets the endpoint's; a named server's is always added
	Secret    []byte
}

// Server describes one proxied MCP server. Package resume documents the
// settings that are named after its options, and their defaults.
type Server struct {
	Name string // of an entry in a file, which is served at /NAME/mcp

	// A server has either a Program, whose Logger Run sets, or at least one instance in Upstreams.
	Program   *stdio.Config
	Upstreams []httppool.Target
	PassPaths []string

	PublicURL      httppool.PublicURL // zero for what each client dialled
	PreserveHost   bool
	ChecksNobody   bool // the operator says so
	UpstreamHeader http.Header
	UpstreamTLS    auth.TLSFiles

	Tenant    string
	Origins   []string
	Callers   Callers
	Limits    resume.Limits
	Tasks     *resume.Tasks // nil for none
	NoRestore bool
	NoPriming bool
	NoStories bool

	RerunSafe, Idempotency bool
	RerunTools             []string

	CommitAfter, KeepAlive, PollAfter, Linger, StoreHold, UpstreamHold, ReplicaTimeout time.Duration
}

// AddsCredential reports whether the upstream may trust a request for coming
// from the proxy. Any header that is added might be a credential.
func (s Server) AddsCredential() bool { return len(s.UpstreamHeader) > 0 || s.UpstreamTLS.Cert != "" }

// Unguarded reports whether nothing behind the proxy would keep a stranger out.
func (s Server) Unguarded() bool { return s.Program != nil || s.AddsCredential() || s.ChecksNobody }

// guards reports whether the proxy alone decides who may use the server, on every request.
func (s Server) guards() bool {
	return s.Unguarded() && s.Callers.Verified() || s.Callers.TokenFile != ""
}

// Mount is the server's place on the listener.
func (s Server) Mount(trustForwarded bool) httppool.Mount {
	mount := httppool.Mount{Name: s.Name, Public: s.PublicURL, TrustForwarded: trustForwarded, Path: httppool.StandardPath}
	if s.Program == nil {
		mount.Path = s.Upstreams[0].Path()
	}
	return mount
}

// Callers says how a server's callers are told apart: by at most one of TokenFile,
// Header, OIDC, Introspection, Certificate and Upstream, or else by the credential itself.
type Callers struct {
	CredentialHeaders []string

	TokenFile     string
	Header        string
	OIDC          oauth.OIDCConfig
	Introspection oauth.IntrospectionConfig
	Certificate   bool
	Upstream      bool

	// Anonymous lets a request with no credential past TokenFile, Header, OIDC or Introspection.
	Anonymous bool
}

// Verified reports whether callers are named by something other than the upstream's word.
func (c Callers) Verified() bool {
	return c.TokenFile != "" || c.Header != "" || c.OIDC.Issuer != "" || c.Introspection.URL != "" || c.Certificate
}

// ConfigError is a mistake in a Config, as opposed to a failure in running it.
type ConfigError struct{ error }

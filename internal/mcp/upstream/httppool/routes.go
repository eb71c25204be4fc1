package httppool

import (
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/upstream"
)

const wellKnown = "/.well-known/"

// Routes sends the MCP endpoint to mcp, and reads of /.well-known/ and the listed
// paths straight to the pool. A listed path that ends in a slash covers all below it,
// but one below the endpoint is exact and can only be read. Each path is also
// served under the public URL's prefix, and answers name the public address.
func (p *Pool) Routes(mcp http.Handler, pass []string) http.Handler {
	return &router{pool: p, mcp: mcp, pass: pass}
}

type router struct {
	pool *Pool
	mcp  http.Handler
	pass []string
}

type destination int

const (
	nowhere destination = iota
	endpoint
	passed
	readOnly // passed, but so that no server can take it for a session's request
)

type route struct {
	to   destination
	path string // at the upstream
}

func (rt *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w = publicWriter{w, rt, r}
	found := rt.route(r.Method, r.URL.Path)
	switch found.to {
	case endpoint:
		if found.path != r.URL.Path {
			r = withPath(r, found.path)
		}
		rt.mcp.ServeHTTP(w, r)
	case passed:
		rt.forward(w, r, withPath(r, found.path))
	case readOnly:
		out := withPath(r, found.path)
		out.Header, out.Body, out.ContentLength, out.TransferEncoding = r.Header.Clone(), http.NoBody, 0, nil
		for _, name := range []string{protocol.HeaderSession, protocol.HeaderCursor, "Upgrade", "Range", "X-Http-Method-Override"} {
			out.Header.Del(name)
		}
		rt.forward(w, r, out)
	case nowhere:
		rt.refuse(w, r)
	}
}

// route finds a path with or without the public prefix, since a gateway may have stripped it.
func (rt *router) route(method, at string) route {
	rest, ok := rt.pool.cfg.Public.strip(at)
	if ok && rt.pool.isStandard(rest) {
		return route{endpoint, rt.pool.Path()}
	}
	if ok && !rt.isEndpoint(at) {
		if found := rt.routeBare(method, rest); found.to != nowhere {
			return found
		}
	}
	return rt.routeBare(method, at)
}

func (rt *router) routeBare(method, at string) route {
	// Many servers take a POST to any path for an MCP request, which would then
	// have had no check of its Origin.
	reads := method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
	covers := func(listed string) bool {
		return at == listed || strings.HasSuffix(listed, "/") && strings.HasPrefix(at, listed)
	}
	switch near := rt.nearEndpoint(at); {
	case rt.isEndpoint(at):
		return route{endpoint, rt.pool.Path()}
	case !isPlain(at):
		return route{}
	case !near && slices.ContainsFunc(rt.pass, covers):
		return route{passed, at}
	case reads && (slices.Contains(rt.pass, at) || !near && strings.HasPrefix(at, wellKnown)):
		return route{readOnly, at}
	default:
		return route{}
	}
}

// serves reports whether clients can reach one of the upstream's paths.
func (rt *router) serves(at string) bool { return rt.routeBare(http.MethodGet, at).to != nowhere }

func (rt *router) isEndpoint(at string) bool {
	return at == rt.pool.Path() || at == upstream.OtherSpelling(rt.pool.Path())
}

// nearEndpoint reports whether a server might take the path for its MCP endpoint.
// Servers fold case, match by prefix, and strip a public prefix that they know of.
func (rt *router) nearEndpoint(at string) bool {
	at, own := strings.ToLower(strings.TrimSuffix(at, "/")), strings.TrimSuffix(rt.pool.Path(), "/")
	return slices.ContainsFunc([]string{own, rt.pool.cfg.Public.prefix + own}, func(endpoint string) bool {
		endpoint = strings.ToLower(endpoint)
		return at == endpoint || own != "" && strings.HasPrefix(at, endpoint+"/")
	})
}

// isPlain reports whether a path means the same to servers that resolve dots or decode twice.
func isPlain(at string) bool {
	at = strings.TrimSuffix(at, "/")
	return at == "" || at == path.Clean(at) && !strings.ContainsFunc(at, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`\;%?#`, r) })
}

func withPath(r *http.Request, at string) *http.Request {
	out := new(*r)
	out.URL = new(*r.URL)
	out.URL.Path = at // a RawPath that no longer fits is ignored
	return out
}

// splitWellKnown cuts /.well-known/NAME/SUFFIX before the suffix's slash.
func splitWellKnown(at string) (name, suffix string, ok bool) {
	rest, ok := strings.CutPrefix(at, wellKnown)
	name, _, _ = strings.Cut(rest, "/")
	return wellKnown + name, rest[len(name):], ok
}

// forward passes on out, which the client sent as r.
func (rt *router) forward(w http.ResponseWriter, r, out *http.Request) {
	proxy := rt.pool.proxy
	if r.Method == http.MethodGet {
		proxy.Transport = reader{rt.viewOf(r)}
	}
	proxy.ServeHTTP(w, out)
}

// reader makes the GETs that may return metadata.
type reader struct{ view }

func (rd reader) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("Accept-Encoding", "identity")
	resp, err := rd.find(r)
	if err == nil {
		rd.publishMetadata(resp)
	}
	return resp, err
}

// find tries a well-known path without the public prefix, and then with it, as a
// server that has been told its public URL expects.
func (rd reader) find(r *http.Request) (*http.Response, error) {
	name, suffix, ok := splitWellKnown(r.URL.Path)
	if !ok || rd.public.prefix == "" {
		return rd.pool.RoundTrip(r)
	}
	if rest, has := rd.public.strip(suffix); has && !rd.isEndpoint(suffix) {
		suffix = strings.TrimSuffix(rest, "/")
	}
	suffixes := []string{suffix, rd.public.prefix + suffix}
	if rd.pool.isStandard(suffix) {
		// A client would try the origin's own document last, but a named server has no origin to itself.
		suffixes = []string{strings.TrimSuffix(rd.pool.Path(), "/"), rd.public.prefix + suffix, ""}
	}
	last := len(suffixes) - 1
	for _, suffix := range suffixes[:last] {
		resp, err := rd.pool.RoundTrip(withPath(r.Clone(r.Context()), name+suffix))
		if err != nil || resp.StatusCode < http.StatusBadRequest {
			return resp, err
		}
		_ = resp.Body.Close()
	}
	return rd.pool.RoundTrip(withPath(r, name+suffixes[last]))
}

func (rt *router) refuse(w http.ResponseWriter, r *http.Request) {
	at := rt.pool.cfg.Public.prefix + Mount{Name: rt.pool.cfg.Name, Path: rt.pool.Path()}.endpoint()
	if r.Method == http.MethodPost && strings.Contains(r.Header.Get("Accept"), "text/event-stream") {
		rt.pool.advice.Give("a client asked for an MCP endpoint at a path that the proxy does not serve",
			"clients use the path of --upstream; if a gateway puts a prefix before it, give that in --public-url",
			slog.String("asked", r.URL.Path[:min(len(r.URL.Path), 200)]), slog.String("endpoint", at))
	}
	http.Error(w, "not found; the MCP endpoint is "+at, http.StatusNotFound)
}

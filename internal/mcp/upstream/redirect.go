package upstream

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mcp-streamd/streamd/internal/base/logging"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

// FollowSlash returns an upstream that follows a 307 or 308 which only adds or
// removes the endpoint's trailing slash. A client that followed it itself would
// go around streamd, or in circles.
func FollowSlash(next Upstream, advice *logging.Advice) Upstream {
	return &slashFollower{next: next, advice: advice}
}

type slashFollower struct {
	next   Upstream
	advice *logging.Advice

	// preferred is the path that the server last redirected to.
	preferred atomic.Pointer[string]
}

func (f *slashFollower) Send(ctx context.Context, to schema.Home, req Request) (*http.Response, error) {
	path := req.From.URL.Path
	if preferred := f.preferred.Load(); preferred != nil && *preferred == OtherSpelling(path) {
		path = *preferred
	}
	var dialled atomic.Value
	traced := ctx
	if _, opaque := f.next.(Handler); opaque { // only this shows where a user's reverse proxy sends the request
		traced = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(address string) { dialled.Store(address) }})
	}
	resp, err := f.next.Send(traced, to, req.At(path))
	if address, _ := dialled.Load().(string); err == nil && respells(resp, req.At(path).From.Request, address) {
		_ = resp.Body.Close()
		path = OtherSpelling(path)
		f.preferred.Store(new(path))
		resp, err = f.next.Send(ctx, to, req.At(path))
	}
	// The server's next version may know only the spelling that this one redirects.
	// In a session a ping follows a 404, and must go the same way to explain it.
	if err != nil || resp.StatusCode == http.StatusNotFound && (req.probe || to.Session == "") {
		f.preferred.Store(nil)
	}
	if err == nil {
		f.advise(resp, req)
	}
	return resp, err
}

// OtherSpelling adds or removes a path's trailing slash.
func OtherSpelling(path string) string {
	if bare, ok := strings.CutSuffix(path, "/"); ok {
		return cmp.Or(bare, "/")
	}
	return path + "/"
}

// At returns the request with another path.
func (out Request) At(path string) Request {
	if path == out.From.URL.Path {
		return out
	}
	from, u := *out.From, *out.From.URL
	u.Path, u.RawPath = path, OtherSpelling(u.EscapedPath())
	from.Request = new(*from.Request)
	from.URL, from.RequestURI = &u, u.RequestURI()
	out.From = &from
	return out
}

// respells reports whether resp sends a request to the same server under the other spelling.
func respells(resp *http.Response, asked *http.Request, dialled string) bool {
	if resp.StatusCode != http.StatusTemporaryRedirect && resp.StatusCode != http.StatusPermanentRedirect {
		return false
	}
	sent := cmp.Or(resp.Request, asked)
	next, err := (&url.URL{Path: sent.URL.Path}).Parse(resp.Header.Get("Location"))
	if err != nil || next.Path == sent.URL.Path || next.Path != OtherSpelling(sent.URL.Path) {
		return false
	}
	if next.RawQuery != "" && next.Query().Encode() != sent.URL.Query().Encode() {
		return false
	}
	names := []string{sent.Host, sent.URL.Host, asked.Host, dialled, sent.Header.Get("X-Forwarded-Host")}
	return next.Host == "" || slices.ContainsFunc(names, func(host string) bool { return NamesHost(next, host) })
}

// NamesHost reports whether u is at host, which may have a port. The names of
// the loopback interface count as one. The scheme plays no part, since servers
// take theirs from X-Forwarded-Proto.
func NamesHost(u *url.URL, host string) bool {
	other := &url.URL{Host: host}
	port := func(of *url.URL) string { return cmp.Or(of.Port(), DefaultPort(u.Scheme)) }
	return host != "" && port(u) == port(other) &&
		(strings.EqualFold(u.Hostname(), other.Hostname()) || IsLoopback(u.Hostname()) && IsLoopback(other.Hostname()))
}

// DefaultPort returns the port of a URL that names none.
func DefaultPort(scheme string) string {
	if scheme == "https" {
		return "443"
	}
	return "80"
}

// IsLoopback reports whether a server could mean its own machine by that name.
func IsLoopback(hostname string) bool {
	ip := net.ParseIP(hostname)
	return strings.EqualFold(hostname, "localhost") || ip.IsLoopback() || ip.IsUnspecified()
}

func (f *slashFollower) advise(resp *http.Response, req Request) {
	status := slog.Int("status", resp.StatusCode)
	switch {
	case resp.StatusCode/100 == 3 && resp.Header.Get("Location") != "":
		// The rest of the URL may hold a credential.
		var where url.URL
		if u, err := url.Parse(resp.Header.Get("Location")); err == nil {
			where = url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}
		}
		f.advice.Give("the server redirects requests for its MCP endpoint, and streamd does not follow",
			"if the endpoint is at that location, give it as --upstream", status, slog.String("location", where.String()))
	case (resp.StatusCode == http.StatusNotFound || resp.StatusCode == http.StatusMethodNotAllowed) && req.From.Has(protocol.Initialize):
		f.advice.Give("the server has no streamable-HTTP endpoint at this path",
			"give --upstream the endpoint's whole URL, which often ends in /mcp", status, slog.String("path", req.From.URL.Path))
	}
}

package upstream

import (
	"cmp"
	"errors"
	"net/http/httputil"
	"net/url"
	"strings"
)

// Target is one --upstream.
type Target struct {
	url    *url.URL
	expand bool // each address of the host is an instance
}

// ParseTarget reads http://HOST/PATH or https://HOST/PATH, or either with
// "dns+" before it. Its errors do not quote the text, which may hold a secret.
func ParseTarget(text string) (Target, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" {
		return Target{}, errors.New("want the URL of an MCP endpoint, such as http://127.0.0.1:3001/mcp")
	}
	t := Target{url: u}
	u.Scheme, t.expand = strings.CutPrefix(u.Scheme, "dns+")
	u.Host = strings.ToLower(u.Host)
	switch {
	case u.Scheme != "http" && u.Scheme != "https":
		return Target{}, errors.New("the scheme must be http, https, dns+http or dns+https")
	case u.User != nil:
		return Target{}, errors.New("the URL must not hold a user or password: each client's own credentials are passed on")
	}
	return t, nil
}

// Path is the path of the MCP endpoint.
func (t Target) Path() string { return cmp.Or(t.url.Path, "/") }

func (t Target) port() string {
	if t.url.Scheme == "https" {
		return cmp.Or(t.url.Port(), "443")
	}
	return cmp.Or(t.url.Port(), "80")
}

func (t Target) rewrite(r *httputil.ProxyRequest, address string, trustForwarded bool) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.Host = t.url.Scheme, address, t.url.Host
	if t.url.RawQuery != "" && out.URL.Path == t.Path() {
		out.URL.RawQuery = strings.TrimSuffix(t.url.RawQuery+"&"+out.URL.RawQuery, "&")
	}
	if !trustForwarded {
		r.SetXForwarded()
		return
	}
	out.Header["X-Forwarded-For"] = append([]string{}, r.In.Header["X-Forwarded-For"]...)
	r.SetXForwarded()
	for _, name := range [...]string{"X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			out.Header[name] = values
		}
	}
}

package resume

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// WithOrigins lists the browser origins, such as "https://app.example.com",
// that may use the endpoint; they get CORS headers. "localhost" stands for the
// loopback names on any port, and "*" for every origin. A request with no
// Origin always passes. Default "localhost".
func WithOrigins(origins ...string) Option {
	return func(c *config) {
		c.origins = []string{}
		for _, origin := range origins {
			c.origins = append(c.origins, normalOrigin(origin))
		}
	}
}

// normalOrigin spells an origin as a browser does.
func normalOrigin(origin string) string {
	origin = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(origin)), "/")
	if strings.HasPrefix(origin, "https://") {
		return strings.TrimSuffix(origin, ":443")
	}
	return strings.TrimSuffix(origin, ":80")
}

func (c *config) allowsOrigin(origin string) bool {
	origin = normalOrigin(origin)
	if slices.Contains(c.origins, "*") || slices.Contains(c.origins, origin) {
		return true
	}
	if c.origins != nil && !slices.Contains(c.origins, "localhost") {
		return false
	}
	u, err := url.Parse(origin)
	return err == nil && origin == u.Scheme+"://"+u.Host && (u.Scheme == "http" || u.Scheme == "https") &&
		slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname())
}

// checkOrigin refuses an origin that is not listed, and answers a preflight.
// Host plays no part: under DNS rebinding the attacker chooses both.
func (h *Handler) checkOrigin(w http.ResponseWriter, in *request) (answered bool, err error) {
	origins := in.Header["Origin"]
	if len(origins) == 0 {
		return false, nil
	}
	header := w.Header()
	header.Add("Vary", "Origin")
	if len(origins) > 1 || !h.allowsOrigin(origins[0]) {
		return false, errOrigin
	}
	header.Set("Access-Control-Allow-Origin", origins[0])
	header.Set("Access-Control-Expose-Headers", "Mcp-Session-Id, Mcp-Protocol-Version, WWW-Authenticate, Retry-After")
	if slices.Contains(h.origins, normalOrigin(origins[0])) {
		// Only a site that is named may send the user's cookies.
		header.Set("Access-Control-Allow-Credentials", "true")
	}
	if in.Method != http.MethodOptions || in.Header.Get("Access-Control-Request-Method") == "" {
		return false, nil
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	header["Access-Control-Allow-Headers"] = in.Header["Access-Control-Request-Headers"]
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return true, nil
}

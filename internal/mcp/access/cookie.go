package access

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

type cookie struct{ name, value string }

func (c cookie) digest(salt string) schema.Digest {
	return schema.DigestOf(salt, "cookie", c.name, c.value)
}

// balancers matches the cookies that load balancers and CDNs set. One in front
// of streamd changes them unseen, so they can only be known by name.
var balancers = regexp.MustCompile(`(?i)^(AWSALB(TG)?(CORS)?|AWSALBAPP-\d|AWSELB(CORS)?|GCI?LB|ARRAffinity(SameSite)?|ApplicationGatewayAffinity(CORS)?|` +
	`__cf_bm|__cflb|_cfuvid|BIGipServer.*|INGRESSCOOKIE|heroku-session-affinity|DO-LB|SERVERID|SRV|SRVNAME|srv_id|ROUTEID|route|lb|affinity|sticky)$`)

// maxCookies bounds the digests that are stored for a request. A call's must fit in its stream's attributes.
const maxCookies = 128

// ownCookies returns the cookies that could be a credential. net/http would
// leave out those with values that it finds invalid, which a server may not.
func ownCookies(header http.Header) (cookies []cookie) {
	for rest := strings.Join(header.Values("Cookie"), ";"); rest != ""; {
		if len(cookies) == maxCookies {
			return append(cookies, cookie{value: rest}) // all the others count as one
		}
		var pair string
		pair, rest, _ = strings.Cut(rest, ";")
		if c := parseCookie(pair); c != (cookie{}) && !balancers.MatchString(c.name) {
			cookies = append(cookies, c)
		}
	}
	return cookies
}

func parseCookie(pair string) cookie {
	name, value, _ := strings.Cut(pair, "=")
	return cookie{strings.TrimSpace(name), strings.Trim(value, `" `)}
}

// News returns what a response does to the caller's cookies. One that a denial
// replaces counts as deleted: its holder is not to inherit what was stored.
func (c Caller) News(response http.Header, denied bool, salt string, known schema.Known) (news schema.Known) {
	if !c.Anonymous {
		return news
	}
	for _, line := range response.Values("Set-Cookie") {
		pair, _, _ := strings.Cut(line, ";")
		fresh := parseCookie(pair)
		i := slices.IndexFunc(c.cookies, func(old cookie) bool { return old.name == fresh.name })
		if i < 0 {
			continue
		}
		switch original, changed := known.Original(c.cookies[i].digest(salt)), fresh != c.cookies[i]; {
		case deletes(line), changed && denied:
			news.Deleted = append(news.Deleted, original)
		case changed:
			news.Renewals = append(news.Renewals, schema.Renewal{Cookie: fresh.digest(salt), Original: original})
		}
	}
	return news
}

// deletes reports whether a Set-Cookie removes its cookie, whatever value it gives.
func deletes(line string) bool {
	set, err := http.ParseSetCookie(line)
	return err == nil && (set.Value == "" || set.MaxAge < 0 || !set.Expires.IsZero() && set.Expires.Before(time.Now()))
}

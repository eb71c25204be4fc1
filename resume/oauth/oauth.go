// Package oauth names callers by their verified OAuth access tokens, so that a
// session outlasts a token refresh. Give its functions to [resume.WithCaller].
//
// A caller is a token's subject and client. The server behind the handler must
// still check each token itself.
package oauth

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/mcp-streamd/streamd/resume"
)

const issuerTimeout = 10 * time.Second

func clientOr(client *http.Client) *http.Client {
	return cmp.Or(client, &http.Client{Timeout: issuerTimeout})
}

func bearer(r *http.Request) (string, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || token == "" || len(r.Header.Values("Authorization")) > 1 {
		return "", fmt.Errorf("%w: there is not exactly one bearer token", resume.ErrUnauthenticated)
	}
	return token, nil
}

// claims are those of RFC 9068 and RFC 7662, and issuers' other names for them.
type claims struct {
	Subject  string `json:"sub"`
	Username string `json:"username"`
	ClientID string `json:"client_id"`
	Azp      string `json:"azp"`
	Cid      string `json:"cid"`
	AppID    string `json:"appid"`
	Scope    words  `json:"scope"`
	Scp      words  `json:"scp"`
}

func (c claims) caller() (resume.Caller, error) {
	client := cmp.Or(c.ClientID, c.Azp, c.Cid, c.AppID)
	id := fmt.Sprintf("sub %q client %q", c.Subject, client)
	if c.Subject == "" {
		if c.Username == "" && client == "" {
			return resume.Caller{}, fmt.Errorf("%w: the token names no subject and no client", resume.ErrUnauthenticated)
		}
		id = fmt.Sprintf("username %q client %q", c.Username, client)
	}
	return resume.Caller{ID: id, Scopes: append(c.Scope, c.Scp...)}, nil
}

// words is a list in JSON, or one string with spaces in it.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return json.Unmarshal(data, (*[]string)(w))
	}
	*w = strings.Fields(text)
	return nil
}

package oauth_test

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/resume/oauth"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func as(caller resume.CallerFunc, authorization ...string) (resume.Caller, error) {
	return caller(&http.Request{Header: http.Header{"Authorization": authorization}})
}

func wantRefused(t *testing.T, caller resume.CallerFunc, what string, authorization ...string) {
	t.Helper()
	if _, err := as(caller, authorization...); !errors.Is(err, resume.ErrUnauthenticated) || strings.Contains(err.Error(), "marker") {
		t.Errorf("%s: got %v", what, err)
	}
}

func wantOutage(t *testing.T, caller resume.CallerFunc, authorization string) {
	t.Helper()
	if _, err := as(caller, authorization); err == nil || errors.Is(err, resume.ErrUnauthenticated) {
		t.Errorf("with the issuer down: got %v", err)
	}
}

func TestOIDC(t *testing.T) {
	t.Parallel()
	key, forger := must(rsa.GenerateKey(rand.Reader, 2048)), must(rsa.GenerateKey(rand.Reader, 2048))
	issuer := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: oidc.RS256}}}
	site := httptest.NewServer(issuer)
	defer site.Close()
	issuer.SetIssuer(site.URL)
	caller := must(oauth.OIDC(t.Context(), oauth.OIDCConfig{Issuer: site.URL, Audience: "mcp"}))
	sign := func(key *rsa.PrivateKey, iss, aud string, life time.Duration, rest string) string {
		claims := fmt.Sprintf(`{"iss":%q,"aud":%q,"exp":%d,%s}`, iss, aud, time.Now().Add(life).Unix(), rest)
		return "bearer  " + oidctest.SignIDToken(key, "k", oidc.RS256, claims)
	}
	token := func(rest string) string { return sign(key, site.URL, "mcp", time.Hour, rest) }

	const ada = `"sub":"ada","client_id":"cli"`
	first := must(as(caller, token(ada+`,"scope":"read write"`)))
	refreshed := must(as(caller, token(`"sub":"ada","azp":"cli","scp":["read","write"]`)))
	if first.ID != refreshed.ID || !slices.Equal(first.Scopes, []string{"read", "write"}) || !slices.Equal(first.Scopes, refreshed.Scopes) {
		t.Errorf("%+v became %+v", first, refreshed)
	}
	for _, other := range []string{`"sub":"bob","client_id":"cli"`, `"sub":"ada","client_id":"web"`, `"username":"ada","client_id":"cli"`} {
		if must(as(caller, token(other))).ID == first.ID {
			t.Errorf("%s is the same caller", other)
		}
	}
	wantRefused(t, caller, "none")
	wantRefused(t, caller, "two", token(ada), token(ada))
	wantRefused(t, caller, "opaque", "Bearer marker")
	wantRefused(t, caller, "forged", sign(forger, site.URL, "mcp", time.Hour, ada))
	wantRefused(t, caller, "issuer", sign(key, "marker", "mcp", time.Hour, ada))
	wantRefused(t, caller, "audience", sign(key, site.URL, "marker", time.Hour, ada))
	wantRefused(t, caller, "expired", sign(key, site.URL, "mcp", -time.Hour, ada))
	wantRefused(t, caller, "nobody", token(`"scope":"read"`))

	cold := must(oauth.OIDC(t.Context(), oauth.OIDCConfig{Issuer: site.URL, Audience: "mcp"}))
	site.Close()
	wantOutage(t, cold, token(ada))
}

func TestIntrospection(t *testing.T) {
	t.Parallel()
	var asked atomic.Int64
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		if user, password, _ := r.BasicAuth(); user != "proxy" || password != "a%26b" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = fmt.Fprint(w, r.PostFormValue("token")) // each token is its own report
	}))
	defer site.Close()
	caller := must(oauth.Introspection(oauth.IntrospectionConfig{URL: site.URL, ClientID: "proxy", ClientSecret: "a&b"}))

	const active = `Bearer {"active":true,"sub":"ada","client_id":"cli","scope":"read"}`
	first, again := must(as(caller, active)), must(as(caller, active))
	if first.ID != again.ID || !slices.Equal(again.Scopes, []string{"read"}) || asked.Load() != 1 {
		t.Errorf("got %+v and %+v from %d requests", first, again, asked.Load())
	}
	wantRefused(t, caller, "inactive", `Bearer {"active":false,"sub":"marker"}`)
	wantRefused(t, caller, "expired", `Bearer {"active":true,"sub":"marker","exp":1}`)
	wantRefused(t, caller, "nobody", `Bearer {"active":true}`)
	wantOutage(t, caller, "Bearer <html>")
	wantOutage(t, must(oauth.Introspection(oauth.IntrospectionConfig{URL: site.URL})), active)
}

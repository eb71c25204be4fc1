package oauth_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/mcp-streamd/streamd/resume/oauth"
)

func ExampleIntrospection() {
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `{"active":true,"sub":"user-1","client_id":"editor","scope":"tools:call"}`)
	}))
	defer issuer.Close()

	// Pass this to resume.WithCaller.
	identify, err := oauth.Introspection(oauth.IntrospectionConfig{URL: issuer.URL})
	if err != nil {
		log.Fatal(err)
	}

	before, _ := identify(&http.Request{Header: http.Header{"Authorization": {"Bearer first"}}})
	after, _ := identify(&http.Request{Header: http.Header{"Authorization": {"Bearer refreshed"}}})
	fmt.Println(before.ID == after.ID, after.Scopes)
	// Output: true [tools:call]
}

package resume

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Caller is who made a request. A session belongs to the caller who created
// it, and is not found for anyone else.
type Caller struct {
	// ID is the same for all of a caller's credentials. Only a digest is stored.
	ID string

	// Scopes must include those that the session was created with.
	Scopes []string
}

// A CallerFunc names the caller of a request, from a credential that it has verified.
//
// It returns [ErrUnauthenticated] for a missing or bad credential, which the
// client sees as 401. Any other error is a 503.
type CallerFunc func(r *http.Request) (Caller, error)

// ErrUnauthenticated is a [CallerFunc]'s verdict on a missing or bad credential.
var ErrUnauthenticated = errors.New("no valid credential")

// WithCaller sets how callers are told apart. By default a caller is its
// credential headers, so that a new token cannot use an old token's session.
func WithCaller(caller CallerFunc) Option { return func(c *config) { c.caller = caller } }

// WithCredentialHeaders names the headers that carry credentials. The default
// is Authorization, X-Api-Key and Api-Key, or Cookie if none of those is sent.
func WithCredentialHeaders(names ...string) Option {
	return func(c *config) { c.credentialHeaders = names }
}

// HeaderCaller takes the caller from a header. A gateway must set that header
// on every request, and clients must have no way around the gateway.
func HeaderCaller(name string) CallerFunc {
	return func(r *http.Request) (Caller, error) {
		if values := r.Header.Values(name); len(values) == 1 && values[0] != "" {
			return Caller{ID: values[0]}, nil
		}
		return Caller{}, fmt.Errorf("%w: there is not exactly one %s header", ErrUnauthenticated, name)
	}
}

// digest stands for a secret in the store.
type digest string

// digestOf is salted, so that one secret's digests cannot be linked.
func digestOf(salt string, parts ...string) digest {
	var text []byte
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	mac := hmac.New(sha256.New, []byte(salt))
	mac.Write(text)
	return digest(base64.RawURLEncoding.EncodeToString(mac.Sum(nil)))
}

func (d digest) equal(other digest) bool { return hmac.Equal([]byte(d), []byte(other)) }

// credentials returns the request's credential headers as one text.
func (c *config) credentials(in *request) string {
	join := func(names ...string) string {
		var text strings.Builder
		for _, name := range names {
			for _, value := range in.Header.Values(name) {
				text.WriteString(http.CanonicalHeaderKey(name) + ":" + value + "\n")
			}
		}
		return text.String()
	}
	if c.credentialHeaders != nil {
		return join(c.credentialHeaders...)
	}
	// Load balancers keep changing cookies, so those count only as a last resort.
	if text := join("Authorization", "X-Api-Key", "Api-Key"); text != "" {
		return text
	}
	return join("Cookie")
}

// credentialOf tells one exact credential from another. Some servers take
// theirs from the query.
func (c *config) credentialOf(in *request, salt string) digest {
	return digestOf(salt, c.credentials(in), in.URL.RawQuery)
}

// identify names the request's caller.
func (h *Handler) identify(ctx context.Context, in *request) (Caller, error) {
	if h.caller == nil {
		return Caller{ID: h.credentials(in)}, nil
	}
	caller, err := h.caller(in.WithContext(ctx))
	switch {
	case err == nil:
		return caller, nil
	case !errors.Is(err, ErrUnauthenticated):
		return Caller{}, fmt.Errorf("%w: %w", errIdentity, err)
	}
	// The server's own challenge is what tells a client where to get a token.
	challenge := h.anywhere(true, func(at home) error { return h.probe(ctx, in, at, "") })
	if isDenial(challenge) {
		h.log.fault("request refused", in, fmt.Errorf("%w: %w", errCredential, err))
		return Caller{}, challenge
	}
	return Caller{}, fmt.Errorf("%w: %w", errCredential, err)
}

// owner is the stored form of a [Caller].
type owner struct {
	Caller digest   `json:"caller"`
	Scopes []string `json:"scopes,omitempty"`
}

func ownerOf(salt string, caller Caller) owner {
	return owner{Caller: digestOf(salt, caller.ID), Scopes: caller.Scopes}
}

// admit returns why the caller is not the owner, for the log.
func (h *Handler) admit(o owner, salt string, caller Caller) error {
	switch same := o.Caller.equal(digestOf(salt, caller.ID)); {
	case !same && h.caller == nil:
		return errors.New("the credential is not the one that created it; to keep sessions across token refreshes, " +
			"identify callers with --caller-oidc-issuer, --caller-introspection-url, --caller-header or resume.WithCaller")
	case !same:
		return errors.New("it belongs to another caller")
	case slices.ContainsFunc(o.Scopes, func(scope string) bool { return !slices.Contains(caller.Scopes, scope) }):
		return errors.New("the caller lacks a scope that it was created with")
	}
	return nil
}

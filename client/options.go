package client

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/mcp-streamd/streamd/store"
)

// An attempt may start at the end of the window and last as long again, and
// must still find its producer remembered.
const maxRetryWindow = 2 * time.Minute

// Option configures a [Client].
type Option func(*config)

type config struct {
	retryWindow time.Duration
	transport   credentials.TransportCredentials
	dial        []grpc.DialOption
}

func newConfig(opts []Option) (config, error) {
	cfg := config{retryWindow: time.Minute, transport: insecure.NewCredentials()}
	for _, opt := range opts {
		opt(&cfg)
	}
	if cfg.retryWindow <= 0 || cfg.retryWindow > maxRetryWindow {
		return cfg, fmt.Errorf("%w: the retry window must be above zero and at most %s", store.ErrInvalid, maxRetryWindow)
	}
	return cfg, nil
}

// WithRetryWindow sets how long a call keeps trying while no daemon answers,
// at most 2 minutes. Default 1 minute.
func WithRetryWindow(d time.Duration) Option {
	return func(c *config) { c.retryWindow = d }
}

// WithTLS connects over TLS; nil trusts the system's roots. Default plain text.
func WithTLS(cfg *tls.Config) Option {
	return func(c *config) { c.transport = credentials.NewTLS(cfg) }
}

// WithToken sends a bearer token. Without [WithTLS] it travels in the clear.
func WithToken(token string) Option {
	return WithTokenSource(func() string { return token })
}

// WithTokenSource is [WithToken] for a token that is rotated. The source is
// asked at the start of each gRPC call.
func WithTokenSource(source func() string) Option {
	// On calls only: a token that failed the health watch would leave them waiting.
	return WithDialOptions(grpc.WithDefaultCallOptions(grpc.PerRPCCredentials(bearer(source))))
}

// WithDialOptions passes options to gRPC, such as a dialer or a stats handler.
func WithDialOptions(opts ...grpc.DialOption) Option {
	return func(c *config) { c.dial = append(c.dial, opts...) }
}

type bearer func() string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token := strings.TrimSpace(b())
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, status.Error(codes.Unauthenticated, "the token has a character that is not printable ASCII")
	}
	return map[string]string{"authorization": "Bearer " + token}, nil
}

// RequireTransportSecurity is false for loopback and for meshes that encrypt.
func (bearer) RequireTransportSecurity() bool { return false }

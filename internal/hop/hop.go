// Package hop sets up a reverse proxy for many long, quiet streams whose
// requests must not be repeated.
package hop

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"
)

// DialTimeout is how long it takes to give up on a host that is gone.
const DialTimeout = 3 * time.Second

// NewTransport returns a transport that connects directly.
func NewTransport() *http.Transport {
	return &http.Transport{
		DialContext: (&net.Dialer{
			Timeout: DialTimeout,
			// A host that vanishes under a silent call is noticed in about 15 s.
			KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 3 * time.Second, Count: 3},
		}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 1024,
		// Node.js and uvicorn close idle connections after 5 s. A POST that
		// crosses that close may have run, and could not be sent again.
		IdleConnTimeout: 4 * time.Second,
	}
}

// NewProxy returns a reverse proxy with small buffers that logs nothing itself.
func NewProxy(
	transport http.RoundTripper,
	rewrite func(*httputil.ProxyRequest),
	fail func(http.ResponseWriter, *http.Request, error),
) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: transport, ErrorHandler: fail,
		Rewrite: func(r *httputil.ProxyRequest) {
			// The proxy wraps the body, which hides that it is in memory, and the
			// transport would then send it in a packet of its own.
			if r.Out.Body != nil && r.Out.GetBody != nil {
				if body, err := r.Out.GetBody(); err == nil {
					r.Out.Body = body
				}
			}
			rewrite(r)
		},
		BufferPool: &buffers{},
		ErrorLog:   slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
}

// Cause returns what may be logged of a transport's error: not the URL, whose
// query may hold a credential, nor a quote of what the server sent.
func Cause(err error) error {
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	text, _, quoted := strings.Cut(err.Error(), `"`)
	if quoted {
		return errors.New(strings.TrimSpace(text))
	}
	return err
}

// Each open stream holds one buffer, and the default is 32 KiB.
type buffer [2 << 10]byte

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buf, ok := b.pool.Get().(*buffer); ok {
		return buf[:]
	}
	return new(buffer)[:]
}

func (b *buffers) Put(buf []byte) { b.pool.Put((*buffer)(buf)) }

package mcpcheck_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
	"github.com/mcp-streamd/streamd/integration/faults/mcpcheck"
	"github.com/mcp-streamd/streamd/internal/testkit/faultystore"
	"github.com/mcp-streamd/streamd/resume"
	"github.com/mcp-streamd/streamd/store"
	"github.com/mcp-streamd/streamd/store/memory"
)

const hesitation = 400 * time.Millisecond

type middleware func(next http.Handler) http.Handler

// defect is what is wrong with a proxy. Each part is optional.
type defect struct {
	store       faultystore.Faults
	front, back middleware // on the side of the client, and of the server
	hangs       bool       // so it takes all of a ledger's patience to catch
}

// drive runs a workload through a proxy in this process, until done.
func drive(t *testing.T, w mcpcheck.Workload, d defect, done func(*ledger.Ledger) bool) *ledger.Ledger {
	t.Helper()
	events, err := memory.New(store.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = events.Close() })
	l := ledger.New(time.Minute)
	if d.hangs {
		l = ledger.New(time.Second)
	}
	servers := &mcpcheck.Servers{Ledger: l}
	server := servers.New(true)
	t.Cleanup(server.Restart)
	web := httptest.NewUnstartedServer(nil)
	t.Cleanup(web.Close)
	proxy := resume.NewHandler(d.back.wrap(server), faultystore.New(events, d.store),
		resume.WithLogger(slog.New(slog.DiscardHandler)), resume.WithTasks(resume.Tasks{After: 5 * time.Millisecond}), resume.WithIdempotency())
	t.Cleanup(func() { _ = proxy.Close() })
	web.Config.Handler = d.front.wrap(proxy)
	web.Start()

	w.Seed, w.Ledger, w.Servers, w.Proxies = 1, l, servers, []string{web.Listener.Addr().String()}
	w.Steps, w.Pause, w.Listening, w.Chatter = 20, time.Millisecond, 1, 5*time.Millisecond
	w.TaskTime, w.Dawdle, w.Hesitation = 20*time.Millisecond, 3*time.Millisecond, hesitation
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx, ctx) })
	if !ledger.Retry(ctx, func() bool { return done(l) }) {
		t.Errorf("gave up after:\n%s", l)
	}
	cancel()
	running.Wait()
	return l
}

func (m middleware) wrap(next http.Handler) http.Handler {
	if m == nil {
		return next
	}
	return m(next)
}

// onRequests lets serve take the place of the requests whose bodies match. It is
// given a way to send a body on.
func onRequests(pattern string, serve func(w http.ResponseWriter, body []byte, send func(http.ResponseWriter, []byte))) middleware {
	matches := regexp.MustCompile(pattern).Match
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			send := func(w http.ResponseWriter, body []byte) {
				r := r.Clone(r.Context())
				r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
				next.ServeHTTP(w, r)
			}
			if matches(body) {
				serve(w, body, send)
			} else {
				send(w, body)
			}
		})
	}
}

// sends repeats the requests that match, so that they are sent so many times.
func sends(times int, pattern string) middleware {
	return onRequests(pattern, func(w http.ResponseWriter, body []byte, send func(http.ResponseWriter, []byte)) {
		for range times - 1 {
			send(httptest.NewRecorder(), body)
		}
		send(w, body)
	})
}

// alters replaces what matches in requests.
func alters(pattern, replacement string) middleware {
	re := regexp.MustCompile(pattern)
	return onRequests(pattern, func(w http.ResponseWriter, body []byte, send func(http.ResponseWriter, []byte)) {
		send(w, re.ReplaceAll(body, []byte(replacement)))
	})
}

// drops removes a header from requests.
func drops(header string) middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del(header)
			next.ServeHTTP(w, r)
		})
	}
}

// refusesGets answers every GET with 400.
func refusesGets(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			http.Error(w, "no", http.StatusBadRequest)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// late applies a middleware to a task's requests only once half of the hesitation has passed.
func late(m middleware) middleware {
	var began sync.Map
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			first, _ := began.LoadOrStore(r.Header.Get("Mcp-Name"), time.Now())
			if at, ok := first.(time.Time); ok && time.Since(at) > hesitation/2 {
				m(next).ServeHTTP(w, r)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}
}

// swallows acknowledges the requests that match, and does nothing.
func swallows(pattern string) middleware {
	return onRequests(pattern, func(w http.ResponseWriter, _ []byte, _ func(http.ResponseWriter, []byte)) {
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"result":{}}`)
	})
}

// rewrites replaces every nth match in what responses write.
func rewrites(nth int64, pattern, replacement string) middleware {
	re := regexp.MustCompile(pattern)
	var matches atomic.Int64
	rewrite := func(match []byte) []byte {
		if matches.Add(1)%nth != 0 {
			return match
		}
		return re.ReplaceAll(match, []byte(replacement))
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(rewriter{w, func(p []byte) []byte { return re.ReplaceAllFunc(p, rewrite) }}, r)
		})
	}
}

type rewriter struct {
	http.ResponseWriter

	rewrite func([]byte) []byte
}

func (w rewriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w rewriter) WriteHeader(status int) {
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
}

func (w rewriter) Write(p []byte) (int, error) {
	_, err := w.ResponseWriter.Write(w.rewrite(p))
	return len(p), err
}

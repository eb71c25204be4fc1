package callcheck

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

const (
	initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"` + revision +
		`","capabilities":{},"clientInfo":{"name":"faults","version":"1"}}}`
	initialized = `{"jsonrpc":"2.0","method":"notifications/initialized"}`
)

// session is a client that works on the wire, where it can see every event and id.
type session struct {
	w      *Workload
	name   string
	random *rand.Rand
	http   *http.Client
	id     string
	cursor atomic.Pointer[string] // of any of its calls
}

func (s *session) run(ctx, stop context.Context) {
	l, opened := s.w.Ledger, false
	l.Expect(ctx, ledger.Recovers, ledger.Unfinished("the handshake of "+s.name), func(ctx context.Context) {
		opened = ledger.Retry(ctx, func() bool { return s.open(ctx) })
	})
	if !opened {
		return
	}
	var calling sync.WaitGroup
	for caller := range callers {
		random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
		calling.Go(func() {
			for n := 0; n < callsEach && stop.Err() == nil; n++ {
				id := strconv.Itoa(1 + caller*callsEach + n)
				c := &call{s: s, id: id, job: s.w.job(random, s.name+"/"+id), random: rand.New(rand.NewPCG(random.Uint64(), 0))}
				l.Expect(ctx, ledger.CallEnds, c, c.run)
			}
		})
	}
	calling.Wait()
	if !s.w.Abandon || s.random.IntN(2) == 0 {
		l.Expect(ctx, ledger.Recovers, ledger.Unfinished("the deletion of "+s.name), s.delete)
	}
}

func (s *session) open(ctx context.Context) bool {
	s.id = ""
	status, header := s.ask(ctx, http.MethodPost, initialize)
	if s.id = header.Get("Mcp-Session-Id"); status != http.StatusOK || s.id == "" {
		return false
	}
	if status, _ = s.ask(ctx, http.MethodPost, initialized); status == http.StatusNotFound {
		s.w.Ledger.Violate(ledger.Durable, "%s was not found after its initialize", s.name)
	}
	return status == http.StatusAccepted
}

// delete ends the session, and makes sure that no proxy takes it for alive.
func (s *session) delete(ctx context.Context) {
	// 404 answers the retry of a DELETE whose reply was lost.
	if !ledger.Retry(ctx, func() bool {
		status, _ := s.ask(ctx, http.MethodDelete, "")
		return status == http.StatusNoContent || status == http.StatusNotFound
	}) {
		return
	}
	s.w.Ledger.Add(Deleted, 1)
	for _, proxy := range s.w.Proxies {
		for _, cursor := range []string{"", *cmp.Or(s.cursor.Load(), new(""))} {
			resp, err := s.send(ctx, http.MethodGet, "http://"+proxy+"/mcp", "", cursor)
			if err != nil {
				continue
			}
			if _ = resp.Body.Close(); resp.StatusCode == http.StatusOK {
				s.w.Ledger.Violate(ledger.StaysClosed, "%s got a stream from %s after its DELETE", s.name, proxy)
			}
		}
	}
}

// ask returns the head of the response, or status 0 if there was none.
func (s *session) ask(ctx context.Context, method, body string) (int, http.Header) {
	resp, err := s.send(ctx, method, endpoint, body, "")
	if err != nil {
		return 0, nil
	}
	defer func() { _ = resp.Body.Close() }()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0, nil
	}
	return resp.StatusCode, resp.Header
}

func (s *session) send(ctx context.Context, method, url, body, cursor string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	for name, value := range map[string]string{
		"Content-Type": "application/json", "Accept": "application/json, text/event-stream",
		"Mcp-Protocol-Version": revision, "Mcp-Session-Id": s.id, "Last-Event-ID": cursor,
	} {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	return s.http.Do(req)
}

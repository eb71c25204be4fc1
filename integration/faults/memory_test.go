//go:build linux

package faults

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/internal/testkit/redistest"
	"github.com/mcp-streamd/streamd/internal/testkit/testproc"
	pb "github.com/mcp-streamd/streamd/proto/streamd/v1"
)

const (
	// container is the memory that the Kubernetes manifests give a replica.
	container = 1 << 30

	resultBytes = 10 << 20
	bodyBytes   = 4<<20 - 1<<10
)

// filler is text that does not repeat. Each large message is its own part of it.
var filler = sync.OnceValue(func() string {
	var text strings.Builder
	for text.Len() < resultBytes+1000 {
		text.WriteString(rand.Text())
	}
	return text.String()
})

// largeResult is in parts, so that neither the server nor the client has to hold one.
func largeResult(id int) io.Reader {
	return io.MultiReader(strings.NewReader(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"result":{"content":[{"type":"text","text":"`, id)),
		strings.NewReader(filler()[id:][:resultBytes]), strings.NewReader(`"}]}}`))
}

func checksum(r io.Reader) uint32 {
	sum := crc32.NewIEEE()
	_, _ = io.Copy(sum, r)
	return sum.Sum32()
}

// heavyServer has the methods stream and json, which give a large result in
// those forms, and sum, which gives the checksum of its request.
func heavyServer(w http.ResponseWriter, r *http.Request) {
	body := bufio.NewReader(r.Body)
	start, _ := body.Peek(100)
	id := gjson.GetBytes(start, "id")
	switch gjson.GetBytes(start, "method").Str {
	case "stream":
		mcptest.Send(w, mcptest.Progress(1))
		_, _ = io.Copy(w, io.MultiReader(strings.NewReader("data: "), largeResult(int(id.Int())), strings.NewReader("\n\n")))
	case "json":
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.Copy(w, largeResult(int(id.Int())))
	case "sum":
		sum := checksum(body)
		time.Sleep(200 * time.Millisecond) // so that bodies pile up in a proxy that lets them
		mcptest.JSON(w, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"sum":%d}}`, id.Raw, sum))
	default:
		r.Body = io.NopCloser(body)
		mcptest.Script(func(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
			mcptest.Send(w, mcptest.Result(body.Get("id").Raw))
		}).ServeHTTP(w, r)
	}
}

// heavyRig is a proxy with default flags, which must stay within a container
// and answer small calls all the while.
type heavyRig struct {
	t     *testing.T
	proxy *testproc.Process
	mcp   mcptest.Client
	http  *http.Client
}

// heavyStores give the store's URL.
var heavyStores = map[string]func(*testing.T) string{
	"bbolt":  func(*testing.T) string { return "bolt:streamd.db" },
	"daemon": func(t *testing.T) string { return "streamd://" + startContained(t, "serve").Addr },
	"redis":  func(t *testing.T) string { return "redis://" + redistest.Standalone(t).Nodes[0].Addr },
}

// oneAtATime keeps these tests from taking each other's processors, and the machine's memory.
var oneAtATime sync.Mutex

func takeTurn(t *testing.T) {
	skipUnlessAsked(t)
	oneAtATime.Lock()
	t.Cleanup(oneAtATime.Unlock)
}

func newHeavyRig(t *testing.T, store string, flags ...string) *heavyRig {
	server := httptest.NewServer(http.HandlerFunc(heavyServer))
	t.Cleanup(server.Close)
	r := &heavyRig{t: t, proxy: startContained(t, "proxy", append(flags, "--upstream", server.URL+"/mcp", "--store", heavyStores[store](t))...)}
	r.mcp = mcptest.Client{T: t, URL: "http://" + r.proxy.Addr + "/mcp"}
	r.http = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return r
}

// startContained fails the test if the process is ever larger than a container,
// or if any of its budget is still held at the end.
func startContained(t *testing.T, command string, args ...string) *testproc.Process {
	p := testproc.Binary(*binary).Start(t, command, append(args, "--admin-listen", "127.0.0.1:0")...)
	t.Cleanup(func() {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		must(t, err)
		peak, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
		must(t, err)
		t.Logf("%s: at most %d MiB resident; %v waits, %v refusals, %v evictions", command, peak>>10,
			total(t, p, "memory_waits_total"), total(t, p, "memory_refusals_total"), total(t, p, "memory_evictions_total"))
		if peak<<10 >= container {
			t.Errorf("%s does not fit in its container", command)
		}
		if strings.Contains(p.Log(), "cannot be resumed") {
			t.Error("a call was not stored")
		}
		testproc.Eventually(t, "all room to be given back", func() bool { return total(t, p, "memory_held_bytes") == 0 })
	})
	return p
}

// total adds up a metric's series.
func total(t *testing.T, p *testproc.Process, name string) (sum float64) {
	resp, err := http.Get("http://" + p.AdminAddr + "/metrics")
	must(t, err)
	defer func() { _ = resp.Body.Close() }()
	metrics, err := io.ReadAll(resp.Body)
	must(t, err)
	for _, series := range regexp.MustCompile(`(?m)^streamd_`+name+`\S* (\S+)$`).FindAllSubmatch(metrics, -1) {
		value, err := strconv.ParseFloat(string(series[1]), 64)
		must(t, err)
		sum += value
	}
	return sum
}

// load runs count jobs at once, and small calls until they have ended.
func (r *heavyRig) load(count int, job func(ctx context.Context, i int) error) {
	small, began := r.mcp.Initialize(), time.Now()
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*patience)
	defer cancel()
	jobs, ctx := errgroup.WithContext(ctx)
	for i := range count {
		jobs.Go(func() error { return job(ctx, i) })
	}
	ended := make(chan error, 1)
	go func() { ended <- jobs.Wait() }()
	var slowest time.Duration
	for calls := 1; ; calls++ {
		asked := time.Now()
		small.Post(mcptest.Request("1", "tools/list", "{}")).Result()
		slowest = max(slowest, time.Since(asked))
		select {
		case err := <-ended:
			must(r.t, err)
			r.t.Logf("served in %s, beside %d small calls of at most %s", time.Since(began).Round(time.Millisecond), calls, slowest.Round(time.Millisecond))
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// do sends a request, again if it is told to come back later. An empty body makes it a resume.
func (r *heavyRig) do(ctx context.Context, session, cursor string, body ...string) (*http.Response, error) {
	for {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.mcp.URL, nil)
		if err != nil {
			return nil, err
		}
		if len(body) > 0 {
			req.Method, req.Body = http.MethodPost, io.NopCloser(concat(body))
			for _, part := range body {
				req.ContentLength += int64(len(part))
			}
		}
		req.Header = http.Header{
			"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
			"Mcp-Session-Id": {session}, "Last-Event-Id": {cursor},
		}
		resp, err := r.http.Do(req)
		if err != nil || resp.StatusCode == http.StatusOK {
			return resp, err
		}
		text, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		pause, err := strconv.Atoi(resp.Header.Get("Retry-After"))
		if resp.StatusCode != http.StatusServiceUnavailable || err != nil || !bytes.Contains(text, []byte("no memory")) {
			return nil, fmt.Errorf("status %d: %.300s", resp.StatusCode, text)
		}
		time.Sleep(time.Duration(pause) * time.Second)
	}
}

func concat(parts []string) io.Reader {
	var readers []io.Reader
	for _, part := range parts {
		readers = append(readers, strings.NewReader(part))
	}
	return io.MultiReader(readers...)
}

// fetch checks that a request ends in exactly the large result with that id.
// It pauses once it has the start of it.
func (r *heavyRig) fetch(ctx context.Context, id int, pause time.Duration, session, cursor string, body ...string) error {
	resp, err := r.do(ctx, session, cursor, body...)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	answer, want := bufio.NewReaderSize(resp.Body, 64<<10), largeResult(id)
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		want = io.MultiReader(strings.NewReader("data: "), want, strings.NewReader("\n\n"))
		for last := ""; ; {
			start, err := answer.Peek(40)
			if err != nil {
				return fmt.Errorf("no result after %.300q: %w", last, err)
			}
			if bytes.HasPrefix(start, []byte("data: {")) && bytes.Contains(start, []byte(`"id":`+strconv.Itoa(id)+`,"r`)) {
				break
			}
			last, _ = answer.ReadString('\n') // the next Peek has any error
		}
	}
	time.Sleep(pause)
	if checksum(answer) != checksum(want) {
		return fmt.Errorf("result %d is not what the server sent", id)
	}
	return nil
}

// largeCalls makes calls in sessions of their own. Two in three are streamed, and so stored.
func (r *heavyRig) largeCalls(count int) {
	sessions := make([]string, count)
	for i := range sessions {
		sessions[i] = r.mcp.Initialize().Session
	}
	r.load(count, func(ctx context.Context, i int) error {
		return r.fetch(ctx, i, 0, sessions[i], "", mcptest.Request(strconv.Itoa(i), []string{"stream", "stream", "json"}[i%3], "{}"))
	})
}

// storedCall returns a session, and the cursor before a large result with the id 1.
func (r *heavyRig) storedCall() (session, cursor string) {
	c := r.mcp.Initialize()
	reply := c.Post(mcptest.Request("1", "stream", "{}"))
	cursor = reply.Primed()
	reply.Body()
	return c.Session, cursor
}

func TestOverLimitMemory(t *testing.T) {
	takeTurn(t)
	t.Run("30 large results", func(t *testing.T) { newHeavyRig(t, "bbolt").largeCalls(30) })
	for _, store := range []string{"bbolt", "daemon", "redis"} {
		t.Run("100 slow readers on "+store, func(t *testing.T) {
			r := newHeavyRig(t, store)
			session, cursor := r.storedCall()
			r.load(100, func(ctx context.Context, _ int) error { return r.fetch(ctx, 1, 500*time.Millisecond, session, cursor) })
		})
	}
	t.Run("300 large bodies", func(t *testing.T) {
		r := newHeavyRig(t, "bbolt")
		session := r.mcp.Initialize().Session
		r.load(300, func(ctx context.Context, i int) error {
			body := []string{fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"sum","params":{"arguments":{"text":"`, i), filler()[i:][:bodyBytes], `"}}}`}
			resp, err := r.do(ctx, session, "", body...)
			if err != nil {
				return err
			}
			defer func() { _ = resp.Body.Close() }()
			answer, err := io.ReadAll(resp.Body)
			if !bytes.Contains(answer, fmt.Appendf(nil, `{"sum":%d}`, checksum(concat(body)))) {
				return errors.Join(fmt.Errorf("body %d was answered with %.300q", i, answer), err)
			}
			return nil
		})
	})
	t.Run("16 keyed calls with tables of small records", func(t *testing.T) {
		r, table := newHeavyRig(t, "bbolt", "--idempotency"), strings.Repeat(`{"a":0},`, bodyBytes/8)
		r.load(16, func(ctx context.Context, _ int) error {
			resp, err := r.do(ctx, "", "", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","_meta":{"idempotencyKey":"`+rand.Text()+`"},"arguments":{"rows":[`, table, `0]}}}`)
			if err != nil {
				return err
			}
			defer func() { _ = resp.Body.Close() }()
			answer, err := io.ReadAll(resp.Body)
			if !bytes.Contains(answer, []byte(`"result"`)) {
				return errors.Join(fmt.Errorf("it was answered with %.300q", answer), err)
			}
			return nil
		})
	})
	t.Run("166 large handshakes", func(t *testing.T) {
		r := newHeavyRig(t, "bbolt")
		hello := mcptest.Request("0", "initialize", `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"`+filler()[:4e6]+`"}}`)
		for range 166 {
			r.mcp.Post(hello).Want(http.StatusRequestEntityTooLarge).Close()
		}
		r.mcp.Initialize()
	})
	t.Run("large appends and replays without the Go client", func(t *testing.T) {
		conn, err := grpc.NewClient(startContained(t, "serve").Addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithStaticStreamWindowSize(64<<10), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(2*resultBytes)))
		must(t, err)
		defer func() { _ = conn.Close() }()
		rpc, event := pb.NewEventStoreServiceClient(conn), []byte(filler()[:resultBytes])
		// As repeats of one append they cost the daemon's memory, and not the disk's time.
		req := &pb.AppendRequest{Session: "s", Events: [][]byte{event}, ProducerId: 1, ProducerSequence: 1}
		var jobs errgroup.Group
		for range 60 {
			jobs.Go(func() error {
				_, err := rpc.Append(t.Context(), req)
				for status.Code(err) == codes.Unavailable && t.Context().Err() == nil {
					_, err = rpc.Append(t.Context(), req)
				}
				if err != nil {
					return err
				}
				stream, err := rpc.After(t.Context(), &pb.AfterRequest{Session: "s"})
				if err != nil {
					return err
				}
				page, err := stream.Recv()
				if err == nil && !bytes.Equal(page.GetEvents()[0].GetData(), event) {
					err = errors.New("the replay is not what was stored")
				}
				return err
			})
		}
		must(t, jobs.Wait())
	})
}

func TestLargeResults(t *testing.T) {
	takeTurn(t)
	for _, store := range []string{"daemon", "bbolt", "redis"} {
		t.Run(store, func(t *testing.T) { newHeavyRig(t, store).largeCalls(300) })
	}
}

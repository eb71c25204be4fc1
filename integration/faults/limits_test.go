//go:build linux

package faults

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/internal/testkit/testproc"
	pb "github.com/mcp-streamd/streamd/proto/streamd/v1"
	"github.com/mcp-streamd/streamd/store"
)

const (
	memoryCap = 512 << 20

	// flood is more than fits under the cap, so that whoever keeps it all dies.
	flood = 2 * memoryCap

	// prompt only turns a hang into a failure. The times are logged.
	prompt = 30 * time.Second
)

// capped returns a streamd command under RLIMIT_DATA, which counts all the
// private memory that it maps, resident or not.
func capped(t *testing.T, args ...string) *exec.Cmd {
	cmd := testproc.Binary("sh").Command(append([]string{"-c", fmt.Sprintf(`ulimit -d %d && exec "$@"`, memoryCap>>10), "sh", *binary}, args...)...)
	// The stack of each thread counts too, so their number must not depend on the machine.
	cmd.Env = append(cmd.Env, "GOMAXPROCS=2", "STREAMD_STORE=bolt:"+t.TempDir()+"/events.db")
	return cmd
}

func startCapped(t *testing.T, args ...string) *testproc.Process {
	return testproc.Spawn(t, capped(t, append(args, "--listen", "127.0.0.1:0")...)).Listening()
}

// refused checks that the answer to some input matches want.
func refused(t *testing.T, p *testproc.Process, want string, send func(context.Context) string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), prompt)
	defer cancel()
	began := time.Now()
	if got := send(ctx); !regexp.MustCompile(want).MatchString(got) {
		t.Fatalf("got %.300q, want %q", got, want)
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID())) // a command has exited by now
	t.Logf("refused in %s %s", time.Since(began).Round(time.Millisecond), regexp.MustCompile(`VmHWM.*`).Find(status))
}

// repeat reads as that many bytes of one character.
func repeat(char byte, count int64) io.Reader { return io.LimitReader(endless(char), count) }

type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

// crammed fills 32 MiB of m with one element of a repeated field. Each takes
// two bytes on the wire, and many times that once decoded.
func crammed[M proto.Message](m M, field protoreflect.Name) M {
	number := m.ProtoReflect().Descriptor().Fields().ByName(field).Number()
	element := protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), nil)
	m.ProtoReflect().SetUnknown(bytes.Repeat(element, store.MaxBatchBytes/len(element)))
	return m
}

// The requests bypass the Go client, which would refuse most of them itself.
func TestOverLimitRequests(t *testing.T) {
	skipUnlessAsked(t)
	type rpc = pb.EventStoreServiceClient
	type request func(context.Context, rpc) error
	appendOf := func(build func() *pb.AppendRequest) request {
		return func(ctx context.Context, c rpc) error {
			req := build()
			req.Session += "s"
			_, err := c.Append(ctx, req)
			return err
		}
	}
	events := func(count, size int) request {
		return appendOf(func() *pb.AppendRequest {
			req, event := &pb.AppendRequest{}, make([]byte, size)
			for range count {
				req.Events = append(req.Events, event)
			}
			return req
		})
	}
	options := func(size int, opts *pb.StreamOptions) request {
		return appendOf(func() *pb.AppendRequest {
			return &pb.AppendRequest{Events: [][]byte{make([]byte, size)}, Options: opts}
		})
	}
	attrs := func(count, size int) request {
		opts := &pb.StreamOptions{Attrs: map[string]string{}}
		for i := range count {
			opts.Attrs[fmt.Sprint(i)] = strings.Repeat("v", size)
		}
		return options(0, opts)
	}
	batch := func(build func() *pb.AppendBatchesRequest) request {
		return func(ctx context.Context, c rpc) error {
			stream, err := c.AppendBatches(ctx)
			if err != nil {
				return err
			}
			_ = stream.Send(build()) // Recv has the reason
			res, err := stream.Recv()
			if len(res.GetOutcomes()) > 0 {
				return errors.New(res.GetOutcomes()[0].GetErrorMessage())
			}
			return err
		}
	}
	for name, c := range map[string]struct {
		want string
		send request
	}{
		"event":            {"16 MiB", events(1, store.MaxEventBytes+1)},
		"bytes in a batch": {"32 MiB", events(33, 1<<20)},
		"message":          {"larger than max", events(16, 16<<20)},
		"events":           {"4096", events(store.MaxBatchEvents+1, 1)},
		"attributes":       {"attributes.* 32", attrs(store.MaxAttrs+1, 1)},
		"attribute bytes":  {"16384", attrs(1, 30<<20)},
		"pinned bytes":     {"pinned", options(2<<20, &pb.StreamOptions{Pinned: true})},
		"id":               {"512", appendOf(func() *pb.AppendRequest { return &pb.AppendRequest{Session: strings.Repeat("s", 30<<20)} })},
		"index":            {"4503599627370496", appendOf(func() *pb.AppendRequest { return &pb.AppendRequest{Seal: true, MinIndex: store.MaxIndex + 1} })},

		"millions of attributes": {"attributes.* 32", attrs(2<<20, 0)},
		"millions of events":     {"4096", appendOf(func() *pb.AppendRequest { return crammed(&pb.AppendRequest{}, "events") })},
		"millions of appends":    {"4096", batch(func() *pb.AppendBatchesRequest { return crammed(&pb.AppendBatchesRequest{}, "appends") })},
		"millions of events in a streamed append": {"4096", batch(func() *pb.AppendBatchesRequest {
			return &pb.AppendBatchesRequest{Appends: []*pb.AppendRequest{crammed(&pb.AppendRequest{Session: "s"}, "events")}}
		})},
		"millions of events to restore": {"4096", func(ctx context.Context, c rpc) error {
			_, err := c.Restore(ctx, crammed(&pb.RestoreRequest{Session: &pb.SessionInfo{Session: "s"}}, "events"))
			return err
		}},
		"page": {"1000", func(ctx context.Context, c rpc) error {
			_, err := c.ListSessions(ctx, &pb.ListSessionsRequest{PageSize: 1 << 40})
			return err
		}},
		"followers": {"100 followers", func(ctx context.Context, c rpc) error {
			_, err := c.Append(ctx, &pb.AppendRequest{Session: "s", Events: [][]byte{nil}})
			for n := 0; n <= 100 && err == nil; n++ {
				var stream pb.EventStoreService_AfterClient
				stream, err = c.After(ctx, &pb.AfterRequest{Session: "s", Follow: true})
				for page := new(pb.AfterResponse); err == nil && len(page.GetEvents()) == 0; {
					page, err = stream.Recv()
				}
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			daemon := startCapped(t, "serve", "--pinned-bytes", "1MiB", "--max-followers", "100")
			conn, err := grpc.NewClient(daemon.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
			must(t, err)
			defer func() { _ = conn.Close() }()
			client := pb.NewEventStoreServiceClient(conn)
			refused(t, daemon, c.want, func(ctx context.Context) string { return fmt.Sprint(c.send(ctx, client)) })
			must(t, events(1, 1)(t.Context(), client))
		})
	}
}

func TestOverLimitCommands(t *testing.T) {
	skipUnlessAsked(t)
	daemon := startCapped(t, "serve")
	for name, args := range map[string][]string{"line to append": {"append", "s", "t"}, "line to import": {"import"}} {
		t.Run(name, func(t *testing.T) {
			cmd := capped(t, append(args, "--addr", daemon.Addr)...)
			cmd.Stdin = io.MultiReader(strings.NewReader(`{"`), repeat('x', flood))
			p := testproc.Spawn(t, cmd)
			refused(t, p, "^1 .*16 MiB", func(context.Context) string { return fmt.Sprint(p.Wait(), " ", p.Log()) })
		})
	}
}

// floodingServer answers each method with more than a proxy may keep.
func floodingServer(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
	w.Header().Set("Content-Type", "text/event-stream")
	line := io.MultiReader(strings.NewReader(`data: "`), repeat('x', flood))
	switch body.Get("method").Str {
	case "line":
		_, _ = io.Copy(w, line)
	case "lines":
		lines := bytes.Repeat([]byte("data: x\n"), 4096)
		for sent, err := 0, error(nil); sent < flood && err == nil; sent += len(lines) {
			_, err = w.Write(lines)
		}
	case "gzip":
		w.Header().Set("Content-Encoding", "gzip")
		packer, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		for _, err := io.CopyN(packer, line, 1<<20); err == nil; _, err = io.CopyN(packer, line, 1<<20) {
			_ = http.NewResponseController(w).Flush()
		}
	case "json":
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.Copy(w, repeat(' ', flood))
	default:
		mcptest.JSON(w, mcptest.Result(body.Get("id").Raw))
	}
}

func TestOverLimitHTTP(t *testing.T) {
	skipUnlessAsked(t)
	server := httptest.NewServer(mcptest.Script(floodingServer))
	t.Cleanup(server.Close)
	text := func(body string) io.Reader { return strings.NewReader(body) }
	ask := func(method string) io.Reader { return text(mcptest.Request("1", method, "{}")) }
	const notification, tooLarge = `{"jsonrpc":"2.0","method":"n"}`, `"id":1,.*larger than the limit`
	for name, c := range map[string]struct {
		want   string
		body   io.Reader
		length int64
		cursor string
	}{
		"body":                    {want: "^413 ", body: repeat(' ', flood), length: flood},
		"body of unstated length": {want: "^413 ", body: repeat(' ', flood)},
		"batch":                   {want: "^413 .*100 messages", body: text("[" + strings.Repeat(notification+",", 100_000) + notification + "]")},
		"batch of numbers":        {want: "^4(00|13) ", body: text("[" + strings.Repeat("1,", 2_000_000) + "1]")},
		"request id":              {want: "^413 .*8 KiB", body: text(mcptest.Request(`"`+strings.Repeat("i", 3<<20)+`"`, "ping", "{}"))},
		"nesting":                 {want: "^4(00|13) ", body: repeat('[', 4<<20)},
		"header":                  {want: "^431 ", body: ask("ping"), cursor: strings.Repeat("1", 140<<10)},

		"line from the server":       {want: tooLarge, body: ask("line")},
		"event from the server":      {want: tooLarge, body: ask("lines")},
		"compressed from the server": {want: tooLarge, body: ask("gzip")},
		"JSON from the server":       {want: tooLarge, body: ask("json")},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := startCapped(t, "proxy", "--upstream", server.URL+"/mcp")
			session := mcptest.Client{T: t, URL: "http://" + proxy.Addr + "/mcp"}.Initialize()
			refused(t, proxy, c.want, func(ctx context.Context) string {
				req, err := http.NewRequestWithContext(ctx, http.MethodPost, session.URL, c.body)
				must(t, err)
				req.ContentLength = max(req.ContentLength, c.length)
				req.Header = http.Header{
					"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
					"Mcp-Session-Id": {session.Session}, "Last-Event-Id": {c.cursor},
				}
				resp, err := http.DefaultClient.Do(req)
				must(t, err)
				defer func() { _ = resp.Body.Close() }()
				answer, _ := io.ReadAll(resp.Body) // the proxy may hang up once it has answered
				return fmt.Sprint(resp.StatusCode, " ", string(answer))
			})
			session.Post(mcptest.Request("2", "tools/list", "{}")).Result()
		})
	}
}

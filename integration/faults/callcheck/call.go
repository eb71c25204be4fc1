package callcheck

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcp-streamd/streamd/integration/faults/ledger"
)

var errFinished = errors.New("the proxy finished its response")

// call is one tools/call, over however many connections it takes.
type call struct {
	s      *session
	id     string
	job    job
	random *rand.Rand

	resumed, ended bool
	step           int    // the last progress received
	cursor         string // the last id received

	// stepAtCursor is where a resume goes on from. It is behind step once a
	// store outage has made the proxy send messages without ids.
	stepAtCursor int

	mu   sync.Mutex
	wire []string
}

func (c *call) String() string { return c.job.Call + " has not ended" + c.tail() }

func (c *call) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wire = append(c.wire[max(0, len(c.wire)-11):], time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (c *call) tail() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return "\n\t" + strings.Join(c.wire, "\n\t") + "\n"
}

func (c *call) violate(p ledger.Promise, what string) {
	c.ended = true
	c.s.w.Ledger.Violate(p, "%s, of %d steps, %s:%s", c.job.Call, c.job.Steps, what, c.tail())
}

func (c *call) end(how string) {
	c.ended = true
	c.s.w.Ledger.Add(how, 1)
}

func (c *call) run(ctx context.Context) {
	arguments, _ := json.Marshal(c.job) // strings and numbers always encode
	err := c.connect(ctx, http.MethodPost, fmt.Sprintf(
		`{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":%q,"arguments":%s,"_meta":{"progressToken":%q}}}`,
		c.id, toolName, arguments, c.job.Call))
	switch {
	case c.ended || c.cursor != "":
	case errors.Is(err, errFinished):
		c.violate(ledger.CallEnds, "ended with neither a response nor a cursor")
	default:
		c.end("mcp: calls cut off before any cursor")
		ledger.Sleep(ctx, 100*time.Millisecond)
	}
	for !c.ended && ledger.Sleep(ctx, time.Duration(c.random.Int64N(int64(50*time.Millisecond)))) {
		c.step = c.stepAtCursor
		_ = c.connect(ctx, http.MethodGet, "") // whatever ended it, the answer is to resume
	}
}

// connect makes one request.
func (c *call) connect(ctx context.Context, method, body string) (err error) {
	defer func() { c.note("%s ended: %v", method, err) }()
	resp, err := c.s.send(ctx, method, endpoint, body, c.cursor)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	c.note("%s %s at %s: %d", method, c.cursor, resp.Request.URL.Host, resp.StatusCode)
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		if method == http.MethodGet {
			c.resumed = true
			c.s.w.Ledger.Add(Resumes, 1)
		}
		return c.readEvents(bufio.NewReader(resp.Body))
	}
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	c.note("%s", answer)
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound || status == http.StatusBadRequest:
		c.violate(ledger.Durable, "was told that its session or cursor is unknown")
	case method == http.MethodPost:
		c.receive(gjson.ParseBytes(answer))
		ledger.Sleep(ctx, 100*time.Millisecond)
	case status < http.StatusInternalServerError:
		c.violate(ledger.CallEnds, "cannot be resumed, and has had no response")
	}
	return errFinished
}

// readEvents shares no code with the product's parser. On half of its
// connections it hangs up early.
func (c *call) readEvents(body *bufio.Reader) error {
	var id, data string
	for left := 2 + c.random.IntN(2*c.job.Steps+1); !c.ended && (left > 0 || c.cursor == ""); {
		line, err := body.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return errFinished
		} else if err != nil {
			return err
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		switch value = strings.TrimPrefix(value, " "); {
		case name == "id":
			id = value
		case name == "data":
			data += value + "\n"
		case line == "\n" && data != "":
			c.note("event %s %s", id, strings.TrimSpace(data))
			if data != "\n" {
				c.receive(gjson.Parse(data))
			}
			if id != "" {
				c.cursor, c.stepAtCursor = id, c.step
				c.s.cursor.Store(new(id))
			}
			left--
			fallthrough
		case line == "\n":
			id, data = "", ""
		}
	}
	return nil
}

// receive is the checker: progress from 1 without a gap or a repeat, and then
// the call's own result, or at any point an error with the request's id.
func (c *call) receive(m gjson.Result) {
	if m.Get("method").Str == "notifications/progress" {
		switch step := int(m.Get("params.progress").Int()); {
		case m.Get("params.progressToken").Str != c.job.Call:
			c.violate(ledger.Intact, "got another call's progress")
		case step <= c.step:
			c.violate(ledger.ExactlyOnce, "got a step again")
		case step > c.step+1:
			c.violate(ledger.NoSilentGap, "missed a step")
		}
		c.step++
		return
	}
	switch {
	case m.Get("id").Raw != c.id:
		c.violate(ledger.CallEnds, "got a response without its id")
	case m.Get("error").Exists():
		c.end(Errors + ": " + m.Get("error.message").Str)
	case m.Get("result.isError").Bool():
		c.end(Errors + " from the tool")
	case m.Get("result.content.0.text").Str != c.job.Call:
		c.violate(ledger.Intact, "got another call's result")
	case c.step != c.job.Steps:
		c.violate(ledger.NoSilentGap, "got its result without all its steps")
	default:
		c.end(Results)
		if c.resumed {
			c.s.w.Ledger.Add(ResumedResults, 1)
		}
	}
}

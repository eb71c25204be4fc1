package resume_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/mcp-streamd/streamd/internal/testkit/mcptest"
	"github.com/mcp-streamd/streamd/resume"
)

const (
	clientTrace = "00-11111111111111111111111111111111-1111111111111111-01"
	otherTrace  = "00-22222222222222222222222222222222-2222222222222222-01"
)

type spans struct {
	*tracetest.SpanRecorder

	t *testing.T
}

func traced(t *testing.T) (spans, resume.Option) {
	t.Helper()
	recorder := tracetest.NewSpanRecorder()
	return spans{recorder, t}, resume.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))
}

// last returns the latest span of that name, once all that can end have.
func (s spans) last(name string) (found sdktrace.ReadOnlySpan) {
	s.t.Helper()
	time.Sleep(time.Millisecond)
	for _, span := range s.Ended() {
		if span.Name() == name {
			found = span
		}
	}
	if found == nil {
		s.t.Fatalf("no span is named %q", name)
	}
	return found
}

func attributes(span sdktrace.ReadOnlySpan, keys ...attribute.Key) string {
	set, values := attribute.NewSet(span.Attributes()...), []string(nil)
	for _, key := range keys {
		value, _ := set.Value(key)
		values = append(values, value.AsString())
	}
	return strings.Join(values, ",")
}

func TestServerSeesTheCallsSpanWhereItWouldHaveSeenTheClients(t *testing.T) {
	t.Parallel()
	inBothModesOnFakeClock(t, func(t *testing.T, c *cluster) {
		var header string
		var body gjson.Result
		c.script(func(w http.ResponseWriter, r *http.Request, m gjson.Result) {
			header, body = r.Header.Get("Traceparent"), m
			mcptest.JSON(w, mcptest.Result("1"))
		})
		spans, option := traced(t)
		client := c.connect(c.start(option))
		own := func() string {
			span := spans.last("tools/call x").SpanContext()
			return fmt.Sprintf("00-%s-%s-01", span.TraceID(), span.SpanID())
		}
		withMeta := func(value string) string {
			return mcptest.Request("1", "tools/call", `{"name":"x","_meta":{"traceparent":`+value+`}}`)
		}

		client.With("Traceparent", otherTrace).Post(withMeta(`"` + clientTrace + `"`)).Body()
		span := spans.last("tools/call x")
		equal(t, "the parent", span.Parent().SpanID().String(), "1111111111111111")
		equal(t, "the link", span.Links()[0].SpanContext.SpanID().String(), "2222222222222222")
		equal(t, "what the server got", header+body.Get("params._meta.traceparent").Str, own()+own())
		equal(t, "the attributes", attributes(span, "mcp.method.name", "gen_ai.tool.name", "jsonrpc.request.id", "mcp.session.id", "mcp.protocol.version"),
			"tools/call,x,1,"+client.Session[:8]+",2025-11-25")

		for _, malformed := range []string{`"nonsense"`, `7`, `{}`} {
			client.With("Traceparent", otherTrace).Post(withMeta(malformed)).Body()
			equal(t, "the parent", spans.last("tools/call x").Parent().SpanID().String(), "2222222222222222")
			equal(t, "what the server got", header+body.Raw, own()+withMeta(malformed))
		}

		for state, kept := range map[string]string{"a=b": "a=b", "a=b" + strings.Repeat(",", 100<<10): ""} {
			client.Post(withMeta(`"` + clientTrace + `","tracestate":"` + state + `"`)).Body()
			equal(t, "the trace's state", spans.last("tools/call x").SpanContext().TraceState().String(), kept)
		}

		client.On(c.start().url).With("Traceparent", otherTrace).Post(withMeta(`"` + clientTrace + `"`)).Body()
		equal(t, "what the server got with no tracing", header+body.Raw, otherTrace+withMeta(`"`+clientTrace+`"`))
	})
}

func TestSpanSaysHowItsCallFailed(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		c.script(func(w http.ResponseWriter, _ *http.Request, m gjson.Result) {
			mcptest.Send(w, map[string]string{
				"fine": mcptest.Result("1"), "broken": mcptest.Progress(1),
				"sad": `{"jsonrpc":"2.0","id":1,"result":{"isError":true}}`, "bad": `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no"}}`,
			}[m.Get("params.name").Str])
		})
		spans, option := traced(t)
		client := c.connect(c.start(option))
		for tool, want := range map[string]string{"fine": "", "sad": "tool_error", "bad": "-32602", "broken": "broken"} {
			client.Call("1", tool, `{}`).Body()
			span := spans.last("tools/call " + tool)
			equal(t, "error.type", attributes(span, "error.type"), want)
			equal(t, "the status is an error", span.Status().Code == codes.Error, want != "")
		}
	})
}

func TestResumeIsLinkedToItsCall(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		spans, option := traced(t)
		client := c.connect(c.start(option))
		call := client.With("Traceparent", clientTrace).Call("1", "count", pausedCount).Take("1 2")
		call.Close()
		time.Sleep(time.Second)
		c.tools.Release()
		original := spans.last("tools/call count")
		equal(t, "its first event", original.Events()[0].Name, "cut")

		client = client.On(c.start(option).url)
		for header, parent := range map[string]string{"": original.SpanContext().SpanID().String(), otherTrace: "2222222222222222"} {
			client.With("Traceparent", header).Get(call.Cursor).Result()
			resumed := spans.last("resume tools/call count")
			equal(t, "the link", resumed.Links()[0].SpanContext.SpanID(), original.SpanContext().SpanID())
			equal(t, "the parent", resumed.Parent().SpanID().String(), parent)
		}
	})
}

func TestTaskHasASpanBelowItsCall(t *testing.T) {
	t.Parallel()
	onFakeClock(t, func(t *testing.T, c *cluster) {
		spans, option := traced(t)
		tools := c.taskTools()
		c.taskClient(c.start(taskSoon, option)).Start("work", taskJob("job"))
		time.Sleep(time.Minute)
		tools.Release("job")
		task := spans.last("task tools/call work")
		equal(t, "the parent", task.Parent().SpanID(), spans.last("tools/call work").SpanContext().SpanID())
		equal(t, "its length", task.EndTime().Sub(task.StartTime()), time.Minute)
	})
}

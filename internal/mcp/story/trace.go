package story

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcp-streamd/streamd/internal/mcp/fault"
	"github.com/mcp-streamd/streamd/internal/mcp/inbound"
	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
	"github.com/mcp-streamd/streamd/internal/mcp/schema"
)

const (
	traceparent = "traceparent"
	tracestate  = "tracestate"
	pathMeta    = "params._meta."

	// maxTracestate is four times what W3C asks to have passed on. A span that waits for export keeps the whole text.
	maxTracestate = 2 << 10
)

func extract(from propagation.TextMapCarrier) trace.SpanContext {
	if len(from.Get(tracestate)) > maxTracestate {
		from = propagation.MapCarrier{traceparent: from.Get(traceparent)}
	}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), from))
}

// parseTrace is the inverse of formatTrace.
func parseTrace(text string) trace.SpanContext {
	return extract(propagation.MapCarrier{traceparent: text})
}

func formatTrace(span trace.Span) string {
	to := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), span), to)
	return to[traceparent]
}

// transportContext returns the span of the HTTP request: a middleware's, or else the sender's.
func transportContext(ctx context.Context, header http.Header) trace.SpanContext {
	if ambient := trace.SpanContextFromContext(ctx); ambient.IsValid() {
		return ambient
	}
	return extract(propagation.HeaderCarrier(header))
}

// startSpan starts the span of a subject, under parent if that is valid, and with a link to other if that is.
func (r *Recorder) startSpan(prefix string, s *subject, parent, other trace.SpanContext) trace.Span {
	method, tool := s.first()
	id, _, _ := strings.Cut(s.note.IDs, "\n")
	attrs := []attribute.KeyValue{semconv.McpMethodNameKey.String(method), semconv.NetworkTransportTCP, semconv.NetworkProtocolName("http")}
	if id != "" {
		attrs = append(attrs, semconv.JSONRPCRequestID(strings.Trim(id, `"`)), attribute.String("streamd.call", s.note.Name))
	}
	if method == protocol.CallTool {
		attrs = append(attrs, semconv.GenAIOperationNameExecuteTool, semconv.GenAIToolName(tool))
	} else if tool != "" {
		attrs = append(attrs, semconv.GenAIPromptName(tool))
	}
	if r.cfg.Store.Tenant != "" {
		attrs = append(attrs, attribute.String("streamd.tenant", r.cfg.Store.Tenant))
	}
	_, span := r.cfg.Tracer.Start(trace.ContextWithSpanContext(context.Background(), parent), strings.TrimSpace(prefix+" "+method+" "+tool),
		trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(attrs...), trace.WithLinks(trace.Link{SpanContext: other}), trace.WithTimestamp(s.began))
	return span
}

// traceCall starts a POST's span, and makes it the parent of whatever the server does for in.
func (c *Call) traceCall(in *inbound.Request) {
	m := in.Requests[0]
	inMeta := extract(propagation.MapCarrier{traceparent: m.Get(pathMeta + traceparent).Str, tracestate: m.Get(pathMeta + tracestate).Str})
	parent, other := transportContext(in.Context(), in.Header), trace.SpanContext{}
	if inMeta.IsValid() {
		parent, other = inMeta, parent
	}
	c.span = c.recorder.startSpan("", &c.subject, parent, other)
	if version := in.Header.Get(protocol.HeaderVersion); protocol.IsRevision(version) {
		c.span.SetAttributes(semconv.McpProtocolVersion(version))
	}
	ctx := trace.ContextWithSpan(in.Context(), c.span)
	in.Request, c.trace = in.WithContext(ctx), formatTrace(c.span)
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(in.Header))
	// A body is changed only where the server could not otherwise see the span.
	if lone := len(in.Messages) == 1 && !in.Batch; lone && c.trace != "" && (inMeta.IsValid() || c.recorder.cfg.Headerless) {
		in.Replace(m.With(pathMeta+traceparent, jsonrpc.Quote(c.trace)))
	}
}

// traceResume starts a resume's span. One that comes with no trace of its own stays in its call's.
func (c *Call) traceResume(in *inbound.Request, origin schema.Origin) {
	parent, call := transportContext(in.Context(), in.Header), parseTrace(origin.Trace)
	if !parent.IsValid() {
		parent = call
	}
	c.span = c.recorder.startSpan("resume", &c.subject, parent, call)
}

// endSpan gives only the start of the session's id, since the whole would let a reader of traces use the session.
func (c *Call) endSpan() {
	if c.session != "" {
		c.span.SetAttributes(semconv.McpSessionID(schema.Short(c.session)))
	}
	if c.errorCode != "" {
		c.span.SetAttributes(semconv.RPCResponseStatusCode(c.errorCode))
	}
	c.span.SetAttributes(attribute.String("streamd.response", string(c.delivery)))
	endSpan(c.span, c.ending, cmp.Or(c.errorCode, string(c.failure)))
}

func endSpan(span trace.Span, e schema.Ending, errorType string) {
	if e.Outcome != "" {
		span.SetAttributes(attribute.String("streamd.outcome", string(e.Outcome)))
	}
	if e.Task != "" {
		span.SetAttributes(attribute.String("streamd.task", e.Task))
	}
	if e.IsError {
		errorType = "tool_error"
	} else if errorType == "" && e.Outcome != fault.OK && e.Outcome != fault.HandedOver && e.Outcome != fault.Cancelled {
		errorType = string(e.Outcome)
	}
	if errorType != "" {
		span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
		span.SetStatus(codes.Error, "")
	}
	span.End()
}

// traceTask makes a span of a task's whole life, on whichever replica has ended it.
func (r *Recorder) traceTask(t Task, e schema.Ending) {
	s := subject{note: schema.Note{Methods: protocol.CallTool, Tools: t.origin.Tools}, began: time.Now().Add(-time.Duration(e.Micros) * time.Microsecond)}
	e.Task = schema.Short(t.name)
	endSpan(r.startSpan("task", &s, parseTrace(t.origin.Trace), trace.SpanContext{}), e, "")
}

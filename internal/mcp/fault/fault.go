// Package fault is the one table of what clients are told when something fails.
package fault

import (
	"errors"
	"net/http"
	"slices"

	"github.com/mcp-streamd/streamd/internal/mcp/jsonrpc"
	"github.com/mcp-streamd/streamd/internal/mcp/protocol"
)

// Outcome is how something ended. Package resume publishes these, and says what each means.
type Outcome string

// The values are stored, so they never change.
const (
	OK          Outcome = "ok"
	Error       Outcome = "error"
	Cancelled   Outcome = "cancelled"
	Deleted     Outcome = "deleted"
	Expired     Outcome = "expired"
	Evicted     Outcome = "evicted"
	Ended       Outcome = "ended"
	Purged      Outcome = "purged"
	Invalid     Outcome = "invalid"
	NoSession   Outcome = "no_session"
	Denied      Outcome = "denied"
	Limit       Outcome = "limit"
	Idle        Outcome = "idle"
	Withheld    Outcome = "withheld"
	Rejected    Outcome = "rejected"
	Unreachable Outcome = "unreachable"
	Broken      Outcome = "broken"
	Unavailable Outcome = "unavailable"
	Lost        Outcome = "lost"
	Shutdown    Outcome = "shutdown"
	HandedOver  Outcome = "handed_over"
)

// NoRequest is the id of an error event that answers no request. A null id
// would make the Go client drop its whole connection.
const NoRequest jsonrpc.ID = `"streamd"`

const codeDenied = 403

// A Fault is all that a client learns of a failure. Wrap one to add the cause,
// which is only logged.
type Fault struct {
	Status  int // used if the response has not begun
	code    int
	Outcome Outcome
	text    string
}

// New returns a fault with a JSON-RPC code and message.
func New(status, code int, outcome Outcome, text string) *Fault {
	return &Fault{status, code, outcome, text}
}

func (f *Fault) Error() string { return f.text }

// Response returns the fault as the answer to a request.
func (f *Fault) Response(id jsonrpc.ID) jsonrpc.Message { return jsonrpc.NewError(id, f.code, f.text) }

// The faults. Of the server's, only ErrUnreachable and ErrForgotten prove that a request did not run.
var (
	ErrParse        = &Fault{http.StatusBadRequest, protocol.CodeParse, Invalid, "the body is not valid JSON"}
	ErrEnvelope     = &Fault{http.StatusBadRequest, protocol.CodeInvalid, Invalid, "the body is not a JSON-RPC message or batch"}
	ErrBody         = &Fault{http.StatusBadRequest, protocol.CodeInvalid, Invalid, "the body could not be read"}
	ErrHandshake    = &Fault{http.StatusBadRequest, protocol.CodeInvalid, Invalid, "initialize must be a request, and not part of a batch"}
	ErrTwoSessions  = &Fault{http.StatusBadRequest, protocol.CodeInvalid, Invalid, "more than one Mcp-Session-Id"}
	ErrCursor       = &Fault{http.StatusBadRequest, protocol.CodeInvalid, Invalid, "Last-Event-ID is malformed or names no stream of this session"}
	ErrVersion      = &Fault{http.StatusBadRequest, protocol.CodeInvalid, Invalid, "MCP-Protocol-Version names no known revision"}
	ErrMethod       = &Fault{http.StatusMethodNotAllowed, protocol.CodeInvalid, Invalid, "method not allowed"}
	ErrEnded        = &Fault{http.StatusMethodNotAllowed, protocol.CodeInvalid, Ended, "the stream has ended"}
	ErrAccept       = &Fault{http.StatusNotAcceptable, protocol.CodeInvalid, Invalid, "Accept must allow text/event-stream"}
	ErrEncoding     = &Fault{http.StatusUnsupportedMediaType, protocol.CodeInvalid, Invalid, "the body must be UTF-8, with no Content-Encoding"}
	ErrMethodHeader = &Fault{http.StatusBadRequest, protocol.CodeHeader, Invalid, "the Mcp-Method header is missing or does not match the body"}
	ErrNameHeader   = &Fault{http.StatusBadRequest, protocol.CodeHeader, Invalid, "the Mcp-Name header is missing or does not match the body"}
	ErrNoSession    = &Fault{http.StatusNotFound, protocol.CodeInvalid, NoSession, "session not found"}

	ErrBodySize      = &Fault{http.StatusRequestEntityTooLarge, protocol.CodeInvalid, Limit, "the request body is larger than the limit"}
	ErrBatchSize     = &Fault{http.StatusRequestEntityTooLarge, protocol.CodeInvalid, Limit, "more than 100 messages, or 8 KiB of ids and method names, in one request"}
	ErrHeaderCount   = &Fault{http.StatusRequestHeaderFieldsTooLarge, protocol.CodeInvalid, Limit, "more than 1000 header lines in one request"}
	ErrHandshakeSize = &Fault{http.StatusRequestEntityTooLarge, protocol.CodeInvalid, Limit, "the initialize request is larger than the limit"}
	ErrSubscriptions = &Fault{http.StatusTooManyRequests, protocol.CodeInvalid, Limit, "the session is at its limit of subscriptions"}
	ErrSessions      = &Fault{http.StatusTooManyRequests, protocol.CodeInvalid, Limit, "the caller is at its limit of sessions"}
	ErrCrowded       = &Fault{http.StatusTooManyRequests, protocol.CodeInvalid, Limit, "the store is nearly full, and this caller has the most sessions"}
	ErrEventSize     = &Fault{http.StatusBadGateway, protocol.CodeInvalid, Limit, "a message from the server is larger than the limit"}
	ErrMemory        = &Fault{http.StatusServiceUnavailable, protocol.CodeInternal, Limit, "no memory is free for this request, and it has not run"}
	ErrDetached      = &Fault{http.StatusTooManyRequests, protocol.CodeInternal, Limit, "the session is at its limit of detached calls"}

	ErrDenied     = &Fault{http.StatusForbidden, codeDenied, Denied, "access denied"}
	ErrGrants     = &Fault{http.StatusForbidden, codeDenied, Denied, "the call was made with a scope or a cookie that this request lacks"}
	ErrOrigin     = &Fault{http.StatusForbidden, codeDenied, Denied, "origin not allowed"}
	ErrCredential = &Fault{http.StatusUnauthorized, codeDenied, Denied, "access denied"}
	ErrIdentity   = &Fault{http.StatusServiceUnavailable, protocol.CodeInternal, Unavailable, "the caller's identity could not be checked"}

	ErrUnreachable  = &Fault{http.StatusBadGateway, protocol.CodeInternal, Unreachable, "no server is reachable"}
	ErrForgotten    = &Fault{http.StatusBadGateway, protocol.CodeInternal, Unreachable, "the server does not keep the session"}
	ErrOneListener  = &Fault{http.StatusBadGateway, protocol.CodeInternal, Rejected, "the server gives a session no second standalone stream"}
	ErrOldTransport = &Fault{http.StatusBadGateway, protocol.CodeInternal, Rejected, "the server speaks the old HTTP+SSE transport here, and streamd needs Streamable HTTP"}
	ErrBroken       = &Fault{http.StatusBadGateway, protocol.CodeInternal, Broken, "the server's response broke off; the request may have run"}
	ErrRejected     = &Fault{http.StatusBadGateway, protocol.CodeInternal, Rejected, "the server refused the request"}
	ErrIdle         = &Fault{http.StatusGatewayTimeout, protocol.CodeInternal, Idle, "the server was silent for longer than the limit; the request may have run"}
	ErrWithheld     = &Fault{http.StatusBadGateway, protocol.CodeInternal, Withheld, "a message from the server was withheld"}

	ErrStore    = &Fault{http.StatusServiceUnavailable, protocol.CodeInternal, Unavailable, "the event store is unavailable"}
	ErrUnstored = &Fault{http.StatusServiceUnavailable, protocol.CodeInternal, Unavailable, "the rest of this call was not stored; the request may have run"}
	ErrPurged   = &Fault{http.StatusBadRequest, protocol.CodeInternal, Purged, "events of this stream are no longer stored"}
	ErrLost     = &Fault{http.StatusBadGateway, protocol.CodeInternal, Lost, "the replica that ran this call was lost; the request may have run"}
	ErrShutdown = &Fault{http.StatusServiceUnavailable, protocol.CodeInternal, Shutdown, "the replica shut down; the request may have run"}
	ErrStopped  = &Fault{http.StatusServiceUnavailable, protocol.CodeInternal, Shutdown, "the replica has stopped; the request was not run"}
)

// A Rejection is an answer from the server that is not 2xx. It is relayed as
// it is while the client's response has not begun.
type Rejection struct{ protocol.Answer }

func (r *Rejection) Error() string { return "the server answered " + http.StatusText(r.Status) }

// RejectedWith reports whether err is a rejection with one of the statuses.
func RejectedWith(err error, statuses ...int) bool {
	r, ok := errors.AsType[*Rejection](err)
	return ok && slices.Contains(statuses, r.Status)
}

// IsDenial reports whether the server refused the request's credential.
func IsDenial(err error) bool {
	return RejectedWith(err, http.StatusUnauthorized, http.StatusForbidden)
}

// IsGone reports whether a request did not run because its session's home is no more.
func IsGone(err error) bool { return errors.Is(err, ErrUnreachable) || errors.Is(err, ErrForgotten) }

// IsSilence reports whether a request failed without a verdict from the server.
func IsSilence(err error) bool {
	f := Of(err)
	return err != nil && (f == ErrUnreachable || f == ErrBroken || f == ErrIdle) ||
		RejectedWith(err, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout)
}

// Of is the one mapping from causes to what clients are told.
func Of(err error) *Fault {
	if f, ok := errors.AsType[*Fault](err); ok {
		return f
	}
	switch _, rejected := errors.AsType[*Rejection](err); {
	case IsDenial(err):
		return ErrDenied
	case rejected:
		return ErrRejected
	default:
		return ErrBroken
	}
}

// OutcomeOf returns how something that returned err ended.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return OK
	}
	return Of(err).Outcome
}

package resume

import (
	"context"
	"net/http"
)

// serveModern serves revision 2026-07-28 and later, which have no sessions and
// no Last-Event-ID. The origin, the limits and the authorizer have been checked.
func (h *Handler) serveModern(ctx context.Context, w http.ResponseWriter, in *request) error {
	if h.tasks == nil || in.batch || len(in.requests) != 1 {
		return h.passThrough(ctx, w, in)
	}
	switch in.requests[0].Method {
	case methodCallTool:
		return h.tasks.serveCall(ctx, w, in)
	case methodGetTask, methodUpdateTask, methodCancelTask:
		return h.tasks.serveMethod(ctx, w, in)
	case methodListen:
		return h.tasks.serveListen(ctx, w, in)
	case methodDiscover:
		return h.tasks.serveDiscover(ctx, w, in)
	default:
		return h.passThrough(ctx, w, in)
	}
}

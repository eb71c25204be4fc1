package resume

import (
	"context"
	"net/http"
)

// serveModern serves revision 2026-07-28 and later, which have no sessions and
// no Last-Event-ID. The origin, the limits and the authorizer have been checked.
func (h *Handler) serveModern(ctx context.Context, w http.ResponseWriter, in *request) error {
	return h.passThrough(ctx, w, in)
}

package redis

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/mcp-streamd/streamd/store"
)

var errBadToken = fmt.Errorf("%w: the page token is not from this listing", store.ErrInvalid)

// ListStreams's token is the script's own: "+" and the last stream id seen.
func (b *backend) ListStreams(ctx context.Context, key store.SessionKey, page store.Page) ([]store.StreamInfo, string, error) {
	token, err := base64.RawURLEncoding.DecodeString(page.Token)
	after, resume := strings.CutPrefix(string(token), "+")
	if err != nil || resume != (page.Token != "") {
		return nil, "", errBadToken
	}
	o := newOp(opListStreams, b.keys.session(key), after)
	o.header = o.header.short(page.Size).flag(resume)
	r, err := b.one(ctx, o)
	if err != nil {
		return nil, "", err
	}
	streams := make([]store.StreamInfo, len(r.records))
	for i, record := range r.records {
		if streams[i], err = streamInfo(key, record); err != nil {
			return nil, "", err
		}
	}
	return streams, base64.RawURLEncoding.EncodeToString([]byte(r.head)), nil
}

// position is a place in the listing of sessions: after a digest in a shard.
type position struct {
	shard int
	after string
}

func (p position) token() string {
	if p.shard == shards {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(append([]byte{byte(p.shard)}, p.after...)) //nolint:gosec // Below shards.
}

func parsePosition(token string) (position, error) {
	if token == "" {
		return position{}, nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(raw) != 1 && len(raw) != 1+digestLen {
		return position{}, errBadToken
	}
	return position{int(raw[0]), string(raw[1:])}, nil
}

// ListSessions walks the shards in order. While the page has room, it asks
// twice as many at a time, so that a sparse store takes few round trips.
func (b *backend) ListSessions(ctx context.Context, scope store.Scope, page store.Page) ([]store.SessionInfo, string, error) {
	at, err := parsePosition(page.Token)
	if err != nil {
		return nil, "", err
	}
	var sessions []store.SessionInfo
	for width := 1; at.shard < shards && len(sessions) < page.Size; width *= 2 {
		ops := b.listOps(scope, at, min(width, shards-at.shard), page.Size-len(sessions))
		b.run(ctx, ops)
		for i := range ops {
			r := ops[i].reply
			if ops[i].err != nil {
				return nil, "", ops[i].err
			}
			if len(sessions)+len(r.records) > page.Size {
				return sessions, at.token(), nil
			}
			if sessions, err = appendSessions(sessions, scope, r.records); err != nil {
				return nil, "", err
			}
			if after, more := strings.CutPrefix(r.head, "+"); more {
				return sessions, position{at.shard, after}.token(), nil
			}
			at = position{shard: at.shard + 1}
		}
	}
	return sessions, at.token(), nil
}

func (b *backend) listOps(scope store.Scope, from position, count, limit int) []op {
	var tenant string
	if !scope.AllTenants {
		tenant = string(appendTenantDigest(nil, scope.Tenant))
	}
	ops := make([]op, count)
	for i := range ops {
		ops[i] = newOp(opListSessions, b.keys.shard(uint8(from.shard+i)), "") //nolint:gosec // Below shards.
		ops[i].header = ops[i].header.short(limit).text(tenant)
	}
	ops[0].id = from.after
	return ops
}

func appendSessions(sessions []store.SessionInfo, scope store.Scope, records []string) ([]store.SessionInfo, error) {
	for _, record := range records {
		info, err := sessionInfo(record)
		if err != nil {
			return nil, err
		}
		if scope.AllTenants || info.Key.Tenant == scope.Tenant { // tenants' digests are short enough to collide
			sessions = append(sessions, info)
		}
	}
	return sessions, nil
}

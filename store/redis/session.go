package redis

import (
	"context"
	"math/rand/v2"

	"github.com/mcp-streamd/streamd/store"
)

func (b *backend) sessionOp(code opcode, key store.SessionKey) op {
	return newOp(code, b.keys.session(key), "")
}

func (b *backend) CloseSession(ctx context.Context, key store.SessionKey) error {
	o := b.sessionOp(opClose, key)
	o.header = o.header.id(rand.Uint64()).name(key)
	return b.do(ctx, o)
}

func (b *backend) Touch(ctx context.Context, key store.SessionKey) error {
	return b.do(ctx, b.sessionOp(opTouch, key))
}

func (b *backend) StatSession(ctx context.Context, key store.SessionKey) (store.SessionInfo, error) {
	r, err := b.one(ctx, b.sessionOp(opStatSession, key))
	if err != nil {
		return store.SessionInfo{}, err
	}
	return sessionInfo(r.head)
}

func (b *backend) Restore(ctx context.Context, req store.RestoreRequest) error {
	session, stream := req.Session, req.Stream
	if stream == nil {
		o := b.sessionOp(opRestoreSession, session.Key)
		o.header = o.header.at(session.Created).at(session.Active).flag(session.Closed).id(rand.Uint64()).name(session.Key)
		return b.do(ctx, o)
	}

	var times fields
	extra, start := make([][]byte, 1, 1+len(req.Events)), stream.First
	for _, event := range req.Events {
		times, extra, start = times.at(event.Time), append(extra, event.Data), req.Events[0].Index
	}
	extra[0] = times
	o := b.streamOp(opRestoreStream, stream.Key, extra...)
	o.header = o.header.at(session.Created).at(session.Active).id(rand.Uint64()).
		at(stream.Created).at(stream.Updated).number(stream.First).number(stream.Next).flag(stream.Sealed).
		number(start).spec(stream.Key, stream.Epoch, stream.Options)
	return b.do(ctx, o)
}

// Usage sweeps every shard, which settles the sessions written since the last
// sweep, and adds up what each has charged to the tenant.
func (b *backend) Usage(ctx context.Context, tenant string) (int64, error) {
	ops, digest := make([]op, shards), string(appendTenantDigest(nil, tenant))
	for i := range ops {
		ops[i] = newOp(opSweep, b.keys.shard(uint8(i)), digest) //nolint:gosec // Below shards.
	}
	b.run(ctx, ops)
	var total int64
	for i := range ops {
		if ops[i].err != nil {
			return 0, ops[i].err
		}
		s := scanner{rest: ops[i].reply.head}
		total += s.number()
	}
	return total, nil
}

// sweep frees space early. Nothing else depends on it: calls go by the clock,
// and Redis drops the keys of idle streams and sessions by itself.
func (b *backend) sweep() {
	if _, err := b.Usage(b.ctx, ""); err != nil && b.ctx.Err() == nil {
		b.cfg.Logger.Warn("cannot free expired events in Redis", "error", err)
	}
}

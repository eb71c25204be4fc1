package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mcp-streamd/streamd/store"
)

// scriptCall is the attempts that go to Redis in one command.
type scriptCall struct {
	attempts []*attempt
	script   *script
	uncached bool // Redis does not have the script
	settings tripwire
	cmd      *goredis.Cmd
}

// tripwire is an argument that notes when go-redis writes it to a connection.
// Until then, whatever the error, Redis has not seen the command.
type tripwire struct {
	value   []byte
	written bool
}

// MarshalBinary implements [encoding.BinaryMarshaler].
func (t *tripwire) MarshalBinary() ([]byte, error) {
	t.written = true
	return t.value, nil
}

// send runs a batch on one node. It talks to the node's own client rather than
// through a cluster client, since WAIT means nothing on another connection.
func (b *backend) send(r route, batch []*attempt) error {
	ctx, cancel := context.WithTimeout(b.ctx, b.opts.attemptTimeout())
	defer cancel()
	settings := b.settings(r.waits)

	for calls := b.group(r, batch); len(calls) > 0; {
		pipe := r.node.Pipeline()
		for _, c := range calls {
			c.settings = tripwire{value: settings}
			c.cmd = pipe.Do(ctx, b.command(c)...)
		}
		var acks *goredis.Cmd
		if r.waits {
			acks = pipe.Do(ctx, "wait", b.opts.WaitReplicas, max(1, b.opts.attemptTimeout().Milliseconds()/2))
		}
		_, err := pipe.Exec(ctx)
		unconfirmed := b.confirm(acks)

		var again []*scriptCall
		for _, c := range calls {
			switch err := c.cmd.Err(); {
			case err == nil:
				b.deliver(c, unconfirmed)
			case goredis.HasErrorPrefix(err, "NOSCRIPT") && !c.uncached:
				c.uncached, again = true, append(again, c)
			case goredis.IsOOMError(err) && c.script != &b.frugalScript:
				c.script, again = &b.frugalScript, append(again, c)
			default:
				// Redis names the script in errors that arise while it runs.
				c.fail(err, c.settings.written && (!isReply(err) || strings.Contains(err.Error(), "user_script")))
			}
		}
		if len(again) == 0 && err != nil && !isReply(err) {
			return err
		}
		if len(again) == 0 {
			return unconfirmed
		}
		calls = again
	}
	return nil
}

// group splits a batch into script calls: one for each slot on a cluster, else one.
func (b *backend) group(r route, batch []*attempt) []*scriptCall {
	first := &b.script
	if !r.writes {
		first = &b.frugalScript
	}
	if b.cluster == nil {
		return []*scriptCall{{attempts: batch, script: first}}
	}
	var calls []*scriptCall
	var byShard [shards]*scriptCall
	for _, a := range batch {
		c := byShard[a.op.shard]
		if c == nil {
			c = &scriptCall{script: first}
			byShard[a.op.shard], calls = c, append(calls, c)
		}
		c.attempts = append(c.attempts, a)
	}
	return calls
}

func (b *backend) command(c *scriptCall) []any {
	args := make([]any, 0, 5+4*len(c.attempts))
	if c.uncached {
		args = append(args, "eval", c.script.source)
	} else {
		args = append(args, "evalsha", c.script.sha)
	}
	args = append(args, 1, b.keys.shards[c.attempts[0].op.shard], &c.settings)
	for _, a := range c.attempts {
		args = append(args, []byte(a.op.header), &a.op.key, &a.op.id)
		for _, extra := range a.op.extra {
			args = append(args, extra)
		}
	}
	return args
}

// settings returns the script's first argument.
func (b *backend) settings(wait bool) []byte {
	var now int64 // zero: Redis's own clock
	slack := min(time.Minute, b.cfg.EventTTL, b.cfg.SessionTTL)
	if b.cfg.Now != nil {
		// Redis expires keys by its own clock, which runs on while this one may stand.
		now, slack = b.cfg.Now().UnixMilli(), time.Hour
	}
	return fields(nil).number(now).duration(b.cfg.EventTTL).duration(b.cfg.StreamTTL).duration(b.cfg.SessionTTL).
		duration(slack).number(b.cfg.SessionBytes).number(b.cfg.PinnedBytes).flag(wait).text(b.keys.channel)
}

// confirm returns an error unless enough replicas have the writes before acks.
func (b *backend) confirm(acks *goredis.Cmd) error {
	if acks == nil {
		return nil
	}
	n, err := acks.Int()
	if err == nil && n < b.opts.WaitReplicas {
		return fmt.Errorf("%d of %d replicas confirmed", n, b.opts.WaitReplicas)
	}
	return err
}

func (b *backend) deliver(c *scriptCall, unconfirmed error) {
	values, _ := c.cmd.Val().([]any)
	if len(values) != 2+len(c.attempts) {
		c.fail(errBadReply, true)
		return
	}
	for i, reason := range [...]store.EvictReason{store.EvictAge, store.EvictSessionSize} {
		if n, _ := values[i].(int64); n > 0 {
			b.cfg.OnEvict(reason, n)
		}
	}
	if unconfirmed != nil {
		c.fail(unconfirmed, true)
		return
	}
	for i, a := range c.attempts {
		a.reply, a.err = parseReply(values[2+i])
	}
}

func (c *scriptCall) fail(err error, ran bool) {
	for _, a := range c.attempts {
		a.failure, a.ran = err, ran
	}
}

// isReply reports whether Redis itself sent err.
func isReply(err error) bool {
	_, ok := errors.AsType[goredis.Error](err)
	return ok
}

-- The sessions that share a hash tag form a shard, which has three keys:
--
--   "sessions"   a sorted set of their digests, for listing
--   "due"        the same, scored by when each next needs a sweep
--   "usage"      a hash of the bytes charged to each session, and to each tenant
--
-- An append leaves these alone, except that a session's first write after a
-- sweep makes it due at once. The next sweep then settles its usage.

local function extend(key, ttl)
  if call('PTTL', key) < ttl then
    call('PEXPIRE', key, int(ttl))
  end
end

-- Rebuilds either sorted set from the other, if Redis has lost it.
local function mend_shard(shard)
  local list, due = shard .. 'sessions', shard .. 'due'
  if call('EXISTS', list, due) == 1 then
    if call('EXISTS', list) == 1 then
      list, due = due, list
    end
    call('ZUNIONSTORE', list, '1', due, 'WEIGHTS', '0')
    extend(list, call('PTTL', due))
  end
end

local function enrol(session)
  local shard, digest = sub(session.key, 1, -DIGEST - 1), sub(session.key, -DIGEST)
  local ttl = time_to_live(session.kept)
  mend_shard(shard)
  call('ZADD', shard .. 'sessions', '0', digest)
  call('ZADD', shard .. 'due', 'LT', int(now), digest)
  extend(shard .. 'sessions', ttl)
  extend(shard .. 'due', ttl)
  extend(shard .. 'usage', ttl)
end

local function settle(shard, digest, bytes)
  local key, tenant = shard .. 'usage', sub(digest, 1, TENANT_DIGEST)
  local growth = bytes - (call('HGET', key, digest) or 0)
  if growth == 0 then
    return
  end
  if bytes == 0 then
    call('HDEL', key, digest)
  else
    call('HSET', key, digest, int(bytes))
  end
  if call('HINCRBY', key, tenant, int(growth)) <= 0 then
    call('HDEL', key, tenant)
  end
  extend(key, call('PTTL', shard .. 'due'))
end

local function sweep_session(shard, digest)
  local session = load_session(shard .. digest)
  if not alive(session) then
    drop_session(session.key)
    settle(shard, digest, 0)
    call('ZREM', shard .. 'sessions', digest)
    call('ZREM', shard .. 'due', digest)
    return
  end
  local due = session.active + session_ttl
  if session.closed == 0 then
    due = min(due, review_due(session, 'd', review_stream), review_due(session, 'p', review_producer))
  end
  settle(shard, digest, session.bytes + session.pinned + SESSION_OVERHEAD)
  -- One that is left unfinished goes behind the others that are due.
  call('ZADD', shard .. 'due', int(max(due, now)), digest)
  session.unsettled, session.swept, session.changed = 0, true, true
end

-- Sweeps the sessions that are due, and reports whether the budget sufficed.
local function sweep(shard)
  mend_shard(shard)
  for _, digest in ipairs(call('ZRANGE', shard .. 'due', '-inf', int(now), 'BYSCORE', 'LIMIT', '0', BUDGET / 2)) do
    if work >= BUDGET then
      break
    end
    sweep_session(shard, digest)
    work = work + 2
  end
  return work < BUDGET
end

-- Finding, creating and dropping sessions and their streams.

local function alive(session)
  return session.nonce and now < session.active + session_ttl
end

-- Returns the session, alive or not. If id is given, that stream's record
-- comes in the same command.
local function load_session(key, id)
  local session = sessions[key]
  if session then
    return session
  end
  local records = id and call('HMGET', key, '#', 's' .. id) or call('HMGET', key, '#')
  if not records[1] then
    session = { key = key, streams = {} }
  elseif string.byte(records[1]) ~= FORMAT then
    error(status(OTHER_FORMAT, string.byte(records[1])), 0)
  else
    session = decode_session(key, records[1])
    if id then
      session.streams[id] = records[2] and decode_stream(session, id, records[2])
    end
  end
  sessions[key] = session
  return session
end

local function load_stream(session, id)
  local stream = session.streams[id]
  if stream == nil then
    local record = call('HGET', session.key, 's' .. id)
    stream = record and decode_stream(session, id, record)
    session.streams[id] = stream
  end
  return stream
end

-- Drops a stream and returns how many events it held.
local function forget(stream)
  local session, id = stream.session, stream.id
  local dropped = raise_floor(stream, stream.next)
  call('ZREM', index_key(session), 'i' .. id)
  call('HDEL', session.key, 's' .. id, 'a' .. id)
  charge(stream, -stream.overhead)
  session.streams[id], session.count = false, session.count - 1
  wake(stream)
  return dropped
end

-- Returns a stream of a live session, unless it is missing or has expired.
local function live_stream(session, id)
  local stream = load_stream(session, id)
  if stream and now >= forgotten_at(stream) then
    evicted_by_age = evicted_by_age + forget(stream)
    return false
  end
  return stream
end

-- Returns the session, its stream if it has one, and why the session cannot be used, if so.
local function find(key, id)
  local session = load_session(key, id)
  if not alive(session) then
    return session, false, NOT_FOUND
  elseif session.closed == 1 then
    return session, false, CLOSED
  end
  return session, id and live_stream(session, id)
end

-- Past this many streams, a dropped session's logs are left to their own expiry.
local UNLINK_LIMIT = 10000

local function drop_session(key)
  local session = sessions[key]
  if session.nonce and session.count > 0 then
    for _, member in ipairs(section(session, 'i', UNLINK_LIMIT)) do
      call('UNLINK', log_key(session, sub(member, 2)))
    end
    work = work + session.count / 10
  end
  call('UNLINK', key, key .. ':index')
  sessions[key] = { key = key, streams = {} }
end

-- Replaces whatever is under key with an empty session. seed is 8 random bytes.
local function create_session(key, name, seed, created, active)
  drop_session(key)
  local session = decode_session(key, string.rep('\0', SESSION_SIZE))
  session.nonce = string.format('%08x%08x', unpack_struct('>I4I4', seed))
  session.name, session.created, session.active, session.changed = name, created, active, true
  sessions[key] = session
  return session
end

local function renew(session, time)
  session.active, session.changed = max(session.active, time), true
end

-- Returns the new stream, unfiled. spec is what stream_spec returns.
local function create_stream(session, id, spec, created)
  local stream = decode_stream(session, id, string.rep('\0', STREAM_SIZE))
  stream.epoch, stream.pinned, stream.lifetime, stream.overhead = spec.epoch, spec.pinned, spec.lifetime, spec.overhead
  stream.lasting = retention(stream) >= session_ttl and 1 or 0
  stream.created, stream.order, stream.unfiled = created, session.order, true
  index_key(session)
  if spec.attrs ~= '' then
    call('HSET', session.key, 'a' .. id, spec.attrs)
  end
  session.streams[id], session.count = stream, session.count + 1
  charge(stream, stream.overhead)
  change(stream)
  return stream
end

local function close_session(key, name, seed, created, active)
  create_session(key, name, seed, created, active).closed = 1
  wakes[pack('<c0BH', sub(key, -DIGEST), 1, 0)] = true
end

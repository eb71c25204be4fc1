-- The operations that only look. Like all operations, each gets its header, its
-- key, a stream id, and the place and number of its further arguments. A
-- header's own fields start at BODY.

local BODY = 4
local ops = {}

local function describe_stream(stream)
  local kept_for = retention(stream)
  return pack('<Hc0c8BBddddddd', #stream.id, stream.id, stream.epoch, stream.sealed, stream.pinned, stream.first,
    stream.next, stream.bytes, stream.created, stream.updated, stream.lifetime, kept_for < NEVER and kept_for or -1)
    .. (call('HGET', stream.session.key, 'a' .. stream.id) or '')
end

local function describe_session(session)
  return pack('<Bddddd', session.closed, session.count, session.bytes + session.pinned,
    session.created, session.active, session.active + session_ttl) .. (session.name or call('HGET', session.key, 'name'))
end

function ops.stat(_, key, id)
  local _, stream, refusal = find(key, id)
  if not stream then
    return status(refusal or NOT_FOUND)
  end
  expire(stream)
  return { describe_stream(stream) }
end

function ops.stat_session(_, key)
  local session = load_session(key)
  return alive(session) and { describe_session(session) } or status(NOT_FOUND)
end

function ops.read(header, key, id)
  local index, follow = unpack_struct('<dB', header, BODY)
  local session, stream, refusal = find(key, id)
  if not stream then
    return status(refusal or NOT_FOUND)
  end
  expire(stream)
  if follow == 1 and stream.followed == 0 and stream.sealed == 0 then
    stream.followed = 1
    change(stream)
  end
  local reply = { pack('<c8ddB', stream.epoch, stream.first, stream.next, stream.sealed) }
  if index < stream.first - 1 then
    return reply
  end
  -- XRANGE has no limit in bytes, so ask for as many of the largest event as fit.
  local log, last, bytes = log_key(session, id), min(stream.next - 1, index + PAGE_EVENTS), 0
  while index < last and bytes < PAGE_BYTES do
    local stop = min(last, index + math.ceil((PAGE_BYTES - bytes) / max(stream.largest, 1)))
    local entries = call('XRANGE', log, int(index + 2), int(stop + 1))
    for _, entry in ipairs(entries) do
      local n, fields = #reply, entry[2]
      reply[n + 1], reply[n + 2], reply[n + 3] = entry[1], fields[2], fields[4]
      bytes = bytes + #fields[4]
    end
    index = #entries == stop - index and stop or last
  end
  work = work + bytes / 1024 + #reply / 30
  return reply
end

-- A listing's reply starts with where to go on: "+" and the last name seen, or nothing at the end.
function ops.list_streams(header, key, after)
  local limit, resume = unpack_struct('<HB', header, BODY)
  local session, _, refusal = find(key)
  if refusal then
    return status(refusal)
  end
  local reply, list = { '' }, section(session, 'i', limit + 1, resume == 1 and 'i' .. after)
  for i, member in ipairs(list) do
    if i > limit or i > 1 and work >= 2 * BUDGET then
      reply[1] = '+' .. sub(list[i - 1], 2)
      break
    end
    local stream = live_stream(session, sub(member, 2))
    if stream then
      expire(stream)
      reply[#reply + 1] = describe_stream(stream)
      work = work + 1 + stream.overhead / 4096
    end
  end
  return reply
end

function ops.list_sessions(header, shard, after)
  local limit, tenant = unpack_struct('<HHc0', header, BODY)
  mend_shard(shard)
  local from = after ~= '' and after or tenant
  local list = call('ZRANGE', shard .. 'sessions', '(' .. from, '(' .. tenant .. '~', 'BYLEX', 'LIMIT', '0', limit + 1)
  local reply = { #list > limit and '+' .. list[limit] or '' }
  for i = 1, min(#list, limit) do
    local session = load_session(shard .. list[i])
    reply[#reply + 1] = alive(session) and describe_session(session) or nil
  end
  work = work + #list / 2
  return reply
end

function ops.sweep(_, shard, tenant)
  if not sweep(shard) then
    return status(AGAIN)
  end
  return status(OK, tonumber(call('HGET', shard .. 'usage', tenant) or 0))
end

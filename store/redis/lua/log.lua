-- A stream's events: a Redis stream in which event N has the id N+1. Field "d"
-- is the payload; field "m" holds the time, the session's order, and the
-- payload bytes written before it, so that a trim knows what it freed.

local function charge(stream, bytes)
  local session = stream.session
  if stream.pinned == 1 then
    session.pinned = session.pinned + bytes
  else
    session.bytes = session.bytes + bytes
  end
end

-- What the stream's events are charged.
local function held(stream)
  return stream.bytes + (stream.next - stream.first) * EVENT_OVERHEAD
end

-- Returns an event's time, order and offset, or nothing if Redis has lost it.
local function event_at(stream, index)
  local id = int(index + 1)
  local entry = call('XRANGE', log_key(stream.session, stream.id), id, id)[1]
  if entry then
    work = work + #entry[2][4] / 1024
    return unpack_struct('<ddd', entry[2][2])
  end
end

-- Drops the events below floor and returns their number. A floor past the end
-- moves the end too. It leaves the stream unfiled.
local function raise_floor(stream, floor)
  unfile(stream)
  local key, before, first = log_key(stream.session, stream.id), held(stream), stream.first
  local time, order, offset
  if floor < stream.next then
    time, order, offset = event_at(stream, floor)
  end
  local dropped = (time and floor or stream.next) - first
  if time then
    call('XTRIM', key, 'MINID', int(floor + 1))
    stream.first, stream.oldest, stream.order, stream.bytes = floor, time, order, stream.total - offset
  else
    call('UNLINK', key)
    stream.next = max(stream.next, floor)
    stream.first, stream.bytes, stream.largest, stream.kept = stream.next, 0, 0, 0
  end
  charge(stream, held(stream) - before)
  work = work + 1
  return dropped
end

-- Returns the first index above the floor whose event passes keep, which must
-- pass all later ones too. The answer is usually near, so it gallops, then bisects.
local function search(stream, keep)
  local low, high, step = stream.first, stream.next, 1
  while high - low > 1 do
    local index = low + min(step, math.floor((high - low) / 2))
    local time, order, offset = event_at(stream, index)
    if time and keep(index, time, order, offset) then
      high = index
    else
      low, step = index, step * 2
    end
  end
  return high
end

-- Drops the events that are past their age, or that Redis has lost.
local function expire(stream)
  if stream.first == stream.next then
    return
  end
  local limit = now - retention(stream)
  if stream.newest <= limit then
    evicted_by_age = evicted_by_age + raise_floor(stream, stream.next)
  elseif call('EXISTS', log_key(stream.session, stream.id)) == 0 then
    raise_floor(stream, stream.next)
  elseif stream.oldest <= limit then
    evicted_by_age = evicted_by_age + raise_floor(stream, search(stream, function(_, time) return time > limit end))
  end
  file(stream)
end

-- Adds one event. It may leave the stream unfiled; keep_log must follow.
local function add_event(stream, key, time, data)
  local session = stream.session
  time = max(time, stream.newest)
  local id, meta = int(stream.next + 1), pack('<ddd', time, session.order, stream.total)
  if stream.first < stream.next then
    local added = redis.pcall('XADD', key, 'NOMKSTREAM', id, 'm', meta, 'd', data)
    if type(added) ~= 'string' then
      if added and not string.find(added.err, 'equal or smaller', 1, true) then
        error(added)
      end
      -- The log is gone, or is not the one that the record describes.
      raise_floor(stream, stream.next)
    end
  end
  if stream.first == stream.next then
    call('XADD', key, id, 'm', meta, 'd', data)
    unfile(stream)
    stream.oldest, stream.order = time, session.order
  end
  local size = #data
  stream.next, stream.newest = stream.next + 1, time
  stream.total, stream.bytes, stream.largest = stream.total + size, stream.bytes + size, max(stream.largest, size)
  charge(stream, size + EVENT_OVERHEAD)
end

-- Renewing a session's lasting logs takes a command each, so they get longer.
local function lasting_deadline(session)
  return session.active + session_ttl + math.floor(session_ttl / 4)
end

local function keep_log(stream, key)
  local deadline
  if stream.lasting == 0 then
    deadline = stream.newest + retention(stream)
  elseif stream.kept == 0 then
    deadline = lasting_deadline(stream.session)
  end
  if deadline and deadline >= stream.kept then
    call('PEXPIRE', key, int(time_to_live(deadline)))
    stream.kept = deadline + slack
  end
end

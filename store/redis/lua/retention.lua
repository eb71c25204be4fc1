-- Reclaiming what has expired, and keeping a session under its caps.

local function review_stream(session, id)
  local stream = live_stream(session, id)
  if stream then
    expire(stream)
    unfile(stream)
    file(stream)
  end
end

-- Reviews a section's members that are due, and returns when the next one is.
local function review_due(session, letter, review)
  while true do
    local member = section(session, letter, '1')[1]
    if not member then
      return NEVER
    end
    local due = unpack_struct('>d', member, 2)
    if due > now or work >= BUDGET then
      return due
    end
    call('ZREM', index_key(session), member)
    review(session, sub(member, 10))
    work = work + 1
  end
end

-- Drops the session's oldest events, up to wanted bytes, as long as they are
-- in one stream. It reports whether there were any.
local function evict_events(session, wanted)
  local oldest = section(session, 'o', '2')
  if not oldest[1] then
    return false
  end
  local stream = load_stream(session, sub(oldest[1], 18))
  local rival_time, rival_order = NEVER, NEVER
  if oldest[2] then
    rival_time, rival_order = unpack_struct('>dd', oldest[2], 2)
  end
  local start = stream.total - stream.bytes
  evicted_by_size = evicted_by_size + raise_floor(stream, search(stream, function(index, time, order, offset)
    return time > rival_time or time == rival_time and order > rival_order
      or offset - start + (index - stream.first) * EVENT_OVERHEAD >= wanted
  end))
  file(stream)
  return true
end

-- Forgets the oldest empty stream other than spared, and reports whether there was one.
local function evict_record(session, spared)
  for _, member in ipairs(section(session, 'e', '2')) do
    if sub(member, 18) ~= spared then
      forget(load_stream(session, sub(member, 18)))
      return true
    end
  end
  return false
end

-- Makes room for bytes more in the stream id. It returns false if that takes another call.
local function make_room(session, id, bytes)
  if session.bytes + bytes <= session_cap then
    return true
  end
  review_due(session, 'd', review_stream)
  -- A little extra spares the appends that follow an eviction each.
  local extra = min(session_cap / 128, 65536)
  while session.bytes + bytes > session_cap do
    if work >= BUDGET then
      return false
    end
    local freed = session.hollow >= session_cap / 4 and evict_record(session, id)
      or evict_events(session, session.bytes + bytes - session_cap + extra)
      or evict_record(session, id)
    if not freed then
      break
    end
  end
  return true
end

-- Decides whether bytes of events may go into stream or, if that is missing,
-- into a new one like spec. replace says that the events it holds will go.
-- It returns nothing once there is room, and otherwise the reply.
local function admit(session, id, stream, spec, bytes, replace)
  if OUT_OF_MEMORY and (bytes > 0 or not stream) then
    return status(FULL)
  end
  local record, live = stream or spec, alive(session)
  local growth = bytes + (stream and 0 or spec.overhead) - (stream and replace and held(stream) or 0)
  if growth <= 0 then
    return nil
  elseif record.pinned == 1 then
    return (live and session.pinned or 0) + growth > pinned_cap and status(OVER_PINNED, pinned_cap) or nil
  elseif bytes + record.overhead > session_cap then
    return status(OVER_SESSION, session_cap)
  end
  if stream and replace then
    raise_floor(stream, stream.next)
    file(stream)
    growth = bytes
  end
  return live and not make_room(session, id, growth) and status(AGAIN) or nil
end

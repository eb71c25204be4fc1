-- The operations that write. Each makes all of its checks before its first change.

-- The end of a header: what it takes to create the stream and its session.
local function stream_spec(header, at)
  local epoch, pinned, lifetime, overhead, name, rest = unpack_struct('<c8BddHc0', header, at)
  return { epoch = epoch, pinned = pinned, lifetime = lifetime, overhead = overhead, name = name, attrs = sub(header, rest) }
end

-- Returns the stream, and its session, created if missing and written now.
local function write_to(session, id, stream, spec)
  if not stream then
    if not alive(session) then
      session = create_session(session.key, spec.name, spec.epoch, now, now)
    end
    stream = create_stream(session, id, spec, now)
  end
  session.order = session.order + 1
  if stream.first == stream.next then
    unfile(stream)
    stream.order = session.order
  end
  stream.updated, stream.changed = max(stream.updated, now), true
  renew(session, now)
  return stream, session
end

local function cost(from, to)
  local bytes = 0
  for i = from, to do
    bytes = bytes + #ARGV[i] + EVENT_OVERHEAD
  end
  return bytes
end

function ops.append(header, key, id, from, count)
  local seal, epoch, producer, sequence, expected, least, spec_at = unpack_struct('<Bc8c8ddd', header, BODY)
  local session, stream, refusal = find(key, id)
  if refusal == CLOSED then
    return status(CLOSED)
  elseif epoch ~= NO_ID and not (stream and stream.epoch == epoch) then
    return status(OTHER_EPOCH)
  end
  local index = 0
  if stream then
    local last, stored_at = recall(stream, producer)
    if last == sequence then
      return pack('<Bdc8', OK, stored_at, stream.epoch)
    elseif last and last > sequence then
      return status(STALE_PRODUCER)
    elseif stream.sealed == 1 then
      return status(SEALED)
    end
    index = stream.next
  end
  if expected >= 0 and expected ~= index then
    return status(WRONG_INDEX, index)
  end
  local spec = not stream and stream_spec(header, spec_at)
  refusal = admit(session, id, stream, spec, cost(from, from + count - 1), least > index)
  if refusal then
    return refusal
  end

  stream, session = write_to(session, id, stream, spec)
  if least > index then
    raise_floor(stream, least)
    index = least
  end
  if count > 0 then
    local log = log_key(session, id)
    for i = from, from + count - 1 do
      add_event(stream, log, now, ARGV[i])
    end
    keep_log(stream, log)
  end
  file(stream)
  stream.sealed = seal
  remember(stream, producer, sequence, index)
  wake(stream)
  return pack('<Bdc8', OK, index, stream.epoch)
end

function ops.open(header, key, id)
  local session, stream, refusal = find(key, id)
  if refusal == CLOSED then
    return status(CLOSED)
  end
  local spec = stream_spec(header, BODY)
  refusal = admit(session, id, stream, spec, 0)
  if refusal then
    return refusal
  end
  stream = write_to(session, id, stream, spec)
  file(stream)
  expire(stream)
  return { describe_stream(stream) }
end

function ops.seal(_, key, id)
  local session, stream, refusal = find(key, id)
  if not stream then
    return status(refusal or NOT_FOUND)
  end
  if stream.sealed == 0 then
    file((write_to(session, id, stream)))
    stream.sealed = 1
    wake(stream)
  end
  return status(OK)
end

function ops.purge(header, key, id)
  local _, stream, refusal = find(key, id)
  if not stream then
    return status(refusal or NOT_FOUND)
  end
  local floor = min(unpack_struct('<d', header, BODY) + 1, stream.next)
  if floor > stream.first then
    raise_floor(stream, floor)
    file(stream)
  end
  return status(OK)
end

function ops.touch(_, key)
  local session, _, refusal = find(key)
  if not refusal then
    renew(session, now)
  end
  return status(refusal or OK)
end

function ops.close(header, key)
  local session, _, refusal = find(key)
  if refusal ~= CLOSED then
    local seed, name = unpack_struct('<c8Hc0', header, BODY)
    close_session(key, name, seed, refusal and now or session.created, now)
  end
  return status(OK)
end

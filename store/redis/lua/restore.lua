-- Import. Times are the exporter's, so what arrives may already have expired.

function ops.restore_session(header, key)
  local created, active, closed, seed, name = unpack_struct('<ddBc8Hc0', header, BODY)
  local session, _, refusal = find(key)
  if refusal == CLOSED and closed == 0 then
    return status(CLOSED)
  elseif refusal == NOT_FOUND and OUT_OF_MEMORY then
    return status(FULL)
  elseif refusal == NOT_FOUND then
    create_session(key, name, seed, created, active).closed = closed
  elseif closed > session.closed then
    close_session(key, name, seed, session.created, active)
  else
    renew(session, active)
  end
  return status(OK)
end

-- The further arguments are the events' times, all in one, and then their payloads.
function ops.restore_stream(header, key, id, from, count)
  local session_created, active, seed, created, updated, first, end_index, sealed, start, spec_at =
    unpack_struct('<ddc8ddddBd', header, BODY)
  local spec, times = stream_spec(header, spec_at), ARGV[from]
  from, count = from + 1, count - 1
  local session, stream, refusal = find(key, id)
  if refusal == CLOSED then
    return status(CLOSED)
  elseif stream and stream.epoch ~= spec.epoch then
    return status(EPOCH_TAKEN)
  end
  local index = stream and stream.next or 0
  local skipped = min(max(index - start, 0), count)
  local least = skipped < count and start + skipped or first
  if stream and stream.sealed == 1 and (skipped < count or least > index) then
    return status(SEALED)
  end
  refusal = admit(session, id, stream, spec, cost(from + skipped, from + count - 1), least > index)
  if refusal then
    return refusal
  end

  if not alive(session) then
    session = create_session(key, spec.name, seed, session_created, active)
  end
  renew(session, active)
  session.order = session.order + 1
  stream = stream or create_stream(session, id, spec, created)
  unfile(stream)
  stream.updated = max(stream.updated, updated)
  local floor = least > index and least or first
  if floor > stream.first then
    raise_floor(stream, floor)
  end
  if skipped < count then
    local log = log_key(session, id)
    for i = skipped, count - 1 do
      add_event(stream, log, (unpack_struct('<d', times, 8 * i + 1)), ARGV[from + i])
    end
    keep_log(stream, log)
    stream.updated = max(stream.updated, stream.newest)
  end
  file(stream)
  if sealed == 1 and stream.next >= end_index then
    stream.sealed = 1
  end
  wake(stream)
  return status(OK)
end

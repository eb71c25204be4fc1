-- A short cut for the commonest append: one event, from the stream's latest
-- producer, that changes no index, cap or expiry. It stores what ops.append
-- would, in three commands and without building tables. In any other case it
-- changes nothing and returns nothing.

local function quick_append(header, key, id, data)
  local seal, want_epoch, writer, writer_sequence, expected, least = unpack_struct('<Bc8c8ddd', header, BODY)
  local field = 's' .. id
  local records = redis.pcall('HMGET', key, '#', field)
  if not (records[1] and records[2]) or string.byte(records[1]) ~= FORMAT
    or #records[1] ~= SESSION_SIZE or #records[2] ~= STREAM_SIZE then
    return nil
  end
  local _, _, unsettled, nonce, session_created, active, count, session_bytes, session_pinned, hollow, session_order,
    session_kept, logs_kept = unpack_struct(SESSION, records[1])
  local epoch, sealed, pinned, lasting, followed, shared, lifetime, created, updated, first, index, total,
    bytes, overhead, largest, oldest, order, newest, due, kept, producer, sequence = unpack_struct(STREAM, records[2])

  local size = #data
  session_bytes = session_bytes + size + EVENT_OVERHEAD
  local life = lifetime > 0 and lifetime or event_ttl
  if producer ~= writer or writer_sequence <= sequence or sealed == 1 or first == index
    or want_epoch ~= NO_ID and want_epoch ~= epoch or expected >= 0 and expected ~= index or least > index
    or lasting == 1 or unsettled == 0 or session_bytes > session_cap
    or now < active or now < updated or now < newest
    or now + life >= kept or now + session_ttl >= session_kept or now >= updated + life or now >= active + session_ttl then
    return nil
  end

  session_order = session_order + 1
  if type(redis.pcall('XADD', key .. ':' .. nonce .. ':' .. id, 'NOMKSTREAM', int(index + 1),
    'm', pack('<ddd', now, session_order, total), 'd', data)) ~= 'string' then
    return nil
  end
  call('HSET', key,
    '#', pack(SESSION, FORMAT, 0, 1, nonce, session_created, now, count, session_bytes, session_pinned, hollow,
      session_order, session_kept, logs_kept),
    field, pack(STREAM, epoch, seal, pinned, lasting, followed, shared, lifetime, created, now, first, index + 1,
      total + size, bytes + size, overhead, size > largest and size or largest, oldest, order, now, due, kept,
      writer, writer_sequence, index, now))
  if followed == 1 then
    wake_stream(key, id)
  end
  return pack('<Bdc8', OK, index, epoch)
end

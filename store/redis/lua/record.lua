-- The stored form of sessions and streams: fields of the session's hash.
--
--   "#"                        the session record
--   "name"                     the tenant and the session id
--   "s" id                     a stream record
--   "a" id                     its attributes, if any
--   "p" producer epoch id      the last append of a producer that is not the stream's latest

local SESSION = '<BBBc16ddddddddd'

local function decode_session(key, record)
  local _, closed, unsettled, nonce, created, active, count, bytes, pinned, hollow, order, kept, logs_kept =
    unpack_struct(SESSION, record)
  return {
    key = key, streams = {}, changed = false,
    closed = closed,
    unsettled = unsettled, -- 1 while its shard's ledger may be behind
    nonce = nonce,         -- in its logs' keys, so that it never meets those of a namesake
    created = created, active = active, count = count,
    bytes = bytes, pinned = pinned, -- what each cap is charged
    hollow = hollow,       -- the part of bytes that is records of empty streams
    order = order,         -- counts appends, to rank those of one millisecond
    kept = kept, logs_kept = logs_kept, -- when Redis drops its own keys, and its lasting logs
  }
end

local function encode_session(s)
  return pack(SESSION, FORMAT, s.closed, s.unsettled, s.nonce, s.created, s.active, s.count,
    s.bytes, s.pinned, s.hollow, s.order, s.kept, s.logs_kept)
end

local STREAM = '<c8BBBBBddddddddddddddc8ddd'

local function decode_stream(session, id, record)
  local epoch, sealed, pinned, lasting, followed, shared, lifetime, created, updated, first, next_index, total,
    bytes, overhead, largest, oldest, order, newest, due, kept, producer, sequence, produced, produced_at =
    unpack_struct(STREAM, record)
  return {
    session = session, id = id, changed = false,
    epoch = epoch, sealed = sealed, pinned = pinned, lifetime = lifetime,
    lasting = lasting,   -- 1 if its log must be kept as long as the session
    followed = followed, -- 1 once someone has followed it: only then are wake-ups published
    shared = shared,     -- 1 once it has had a second producer
    created = created, updated = updated, first = first, next = next_index,
    total = total, bytes = bytes, largest = largest, -- payloads: ever written, held, and the largest held
    overhead = overhead, -- what the record is charged
    oldest = oldest, order = order, -- of the event at the floor, or of the last write if there is none
    newest = newest,
    due = due,           -- nothing in it expires earlier
    kept = kept,         -- when Redis drops its log
    producer = producer, sequence = sequence, produced = produced, produced_at = produced_at,
  }
end

local function encode_stream(s)
  return pack(STREAM, s.epoch, s.sealed, s.pinned, s.lasting, s.followed, s.shared, s.lifetime, s.created,
    s.updated, s.first, s.next, s.total, s.bytes, s.overhead, s.largest, s.oldest, s.order, s.newest, s.due,
    s.kept, s.producer, s.sequence, s.produced, s.produced_at)
end

local SESSION_SIZE, STREAM_SIZE = struct.size(SESSION), struct.size(STREAM)

local function change(stream)
  stream.changed, stream.session.changed = true, true
end

-- How long the stream keeps an event.
local function retention(stream)
  if stream.pinned == 1 or stream.lifetime < 0 then
    return NEVER
  end
  return stream.lifetime > 0 and stream.lifetime or event_ttl
end

local function forgotten_at(stream)
  return stream.updated + retention(stream) + stream_ttl
end

local function log_key(session, id)
  return session.key .. ':' .. session.nonce .. ':' .. id
end

local function wake_stream(key, id)
  wakes[pack('<c0BHc0', sub(key, -DIGEST), 0, #id, id)] = true
end

local function wake(stream)
  if stream.followed == 1 then
    wake_stream(stream.session.key, stream.id)
  end
end

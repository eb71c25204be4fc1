-- A session's index: one sorted set, ordered by its members' bytes, in which
-- the first letter names a section. It is derived from the hash, and rebuilt if lost.
--
--   "!"                    keeps the key, and its expiry, in being
--   "i" id                 every stream
--   "l" id                 lasting streams that hold events
--   "o" time order id      unpinned streams that hold events, oldest first
--   "e" time order id      unpinned streams that hold none, oldest first
--   "d" time id            streams, by when something in them may expire
--   "p" time field         producer fields, by when they may expire

local function members(stream)
  local list, id, empty = {}, stream.id, stream.first == stream.next
  if stream.pinned == 0 then
    list[1] = pack('>cddc0', empty and 'e' or 'o', stream.oldest, stream.order, id)
  end
  if stream.due < NEVER then
    list[#list + 1] = pack('>cdc0', 'd', stream.due, id)
  end
  if stream.lasting == 1 and not empty then
    list[#list + 1] = 'l' .. id
  end
  return list
end

local function add_members(key, stream)
  local args = { '0', 'i' .. stream.id }
  for i, member in ipairs(members(stream)) do
    args[2 * i + 1], args[2 * i + 2] = '0', member
  end
  call('ZADD', key, unpack(args))
end

local function index_key(session)
  if session.index then
    return session.index
  end
  local key = session.key .. ':index'
  session.index = key
  if call('ZADD', key, '0', '!') == 1 then
    session.kept, session.changed = 0, true
    for _, field in ipairs(call('HKEYS', session.key)) do
      local kind = sub(field, 1, 1)
      if kind == 's' then
        add_members(key, decode_stream(session, sub(field, 2), call('HGET', session.key, field)))
      elseif kind == 'p' then
        call('ZADD', key, '0', pack('>cdc0', 'p', now, field))
      end
    end
  end
  return key
end

-- Returns up to limit members of a section, after the given one if any.
local function section(session, letter, limit, after)
  local stop = '(' .. string.char(string.byte(letter) + 1)
  return call('ZRANGE', index_key(session), after and '(' .. after or '[' .. letter, stop, 'BYLEX', 'LIMIT', '0', limit)
end

-- A stream is unfiled before a change that moves it in the index, and filed after.
local function unfile(stream)
  if stream.unfiled then
    return
  end
  local session, list = stream.session, members(stream)
  if #list > 0 then
    call('ZREM', index_key(session), unpack(list))
  end
  if stream.pinned == 0 and stream.first == stream.next then
    session.hollow = session.hollow - stream.overhead
  end
  stream.unfiled = true
  change(stream)
end

local function file(stream)
  if not stream.unfiled then
    return
  end
  local session = stream.session
  stream.due = forgotten_at(stream)
  if stream.first < stream.next then
    stream.due = min(stream.due, stream.oldest + retention(stream))
  else
    stream.oldest = stream.updated
    if stream.pinned == 0 then
      session.hollow = session.hollow + stream.overhead
    end
  end
  add_members(index_key(session), stream)
  stream.unfiled = false
end

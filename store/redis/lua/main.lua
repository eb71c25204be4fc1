-- Runs the operations, writes the records that they changed, and wakes followers.
--
-- KEYS[1] never exists. It routes the call to its slot, and while that slot is
-- migrating it makes both nodes redirect, so no call sees half of a session.

local function keep_session(session)
  local deadline = session.active + session_ttl
  if deadline < session.kept then
    return false
  end
  local ttl = int(time_to_live(deadline))
  if session.closed == 0 then
    call('PEXPIRE', index_key(session), ttl)
    if deadline + slack > session.logs_kept then
      local lasting = lasting_deadline(session)
      for _, member in ipairs(section(session, 'l', '-1')) do
        call('PEXPIRE', log_key(session, sub(member, 2)), int(time_to_live(lasting)))
      end
      session.logs_kept = lasting + slack
    end
  end
  session.kept = deadline + slack
  return ttl
end

local function save(session)
  local ttl = keep_session(session)
  if ttl or session.unsettled == 0 and not session.swept then
    session.unsettled = 1
    enrol(session)
  end
  local fields, n = { '#', encode_session(session), false, false }, 2
  if session.name then
    fields[3], fields[4], n = 'name', session.name, 4
  end
  for id, stream in pairs(session.streams) do
    if stream and stream.changed then
      if n >= 1000 then -- unpack is limited by Lua's stack
        call('HSET', session.key, unpack(fields, 1, n))
        n = 0
      end
      fields[n + 1], fields[n + 2], n = 's' .. id, encode_stream(stream), n + 2
    end
  end
  call('HSET', session.key, unpack(fields, 1, n))
  if ttl then
    call('PEXPIRE', session.key, ttl)
  end
end

local by_code = {
  ops.append, ops.open, ops.seal, ops.purge, ops.touch, ops.close, ops.restore_session, ops.restore_stream,
  ops.read, ops.stat, ops.stat_session, ops.list_streams, ops.list_sessions, ops.sweep,
}

local replies, at = { 0, 0 }, 2
while at <= #ARGV do
  local header = ARGV[at]
  local code, count = unpack_struct('<BH', header)
  local ok, reply = true, nil
  if by_code[code] == ops.append and count == 1 and not OUT_OF_MEMORY and not sessions[ARGV[at + 1]] then
    reply = quick_append(header, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
  end
  if not reply and work < BUDGET then
    -- A damaged key fails its own operation, not the others in the call.
    ok, reply = pcall(by_code[code], header, ARGV[at + 1], ARGV[at + 2], at + 3, count)
  end
  if not ok then
    reply = type(reply) == 'table' and reply.err or reply
    reply = string.byte(reply) == OTHER_FORMAT and reply or status(FAILED) .. reply
  end
  replies[#replies + 1] = reply or status(SKIPPED)
  at = at + 3 + count
end

local saved = false
for _, session in pairs(sessions) do
  if session.changed then
    save(session)
    saved = true
  end
end

-- WAIT covers only what its connection wrote. A read or a duplicate writes nothing,
-- yet its answer rests on a write that the replicas may still lack.
if replicated == 1 and not saved then
  call('SET', KEYS[1], '')
  call('UNLINK', KEYS[1])
end

if next(wakes) then
  local list = {}
  for entry in pairs(wakes) do
    list[#list + 1] = entry
  end
  redis.pcall('PUBLISH', channel, table.concat(list)) -- if forbidden, followers poll
end

replies[1], replies[2] = evicted_by_age, evicted_by_size
return replies

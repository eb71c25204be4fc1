-- The state of one script call. The files in this directory form one script,
-- in the order that script.go gives; op.go writes requests and reads replies.

local call, pack, unpack_struct = redis.call, struct.pack, struct.unpack
local max, min, sub = math.max, math.min, string.sub

local OK, AGAIN, FAILED, NOT_FOUND, CLOSED, OTHER_EPOCH, SEALED, STALE_PRODUCER, WRONG_INDEX,
  EPOCH_TAKEN, OVER_SESSION, OVER_PINNED, FULL, OTHER_FORMAT, SKIPPED =
  0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14

local NO_ID = '\0\0\0\0\0\0\0\0' -- the zero epoch, and the zero producer
local NEVER = math.huge

local now, event_ttl, stream_ttl, session_ttl, slack, session_cap, pinned_cap, replicated, channel =
  unpack_struct('<dddddddBHc0', ARGV[1])
if now == 0 then
  local clock = call('TIME')
  now = clock[1] * 1000 + math.floor(clock[2] / 1000)
end

-- Redis serves nobody else during a script, so a call counts its work, in
-- units of about one stream tidied or 1 KiB read, and leaves the excess to the next.
local BUDGET = 1000
local work = 0

local sessions = {} -- by key: records are read once and written once
local wakes = {}
local evicted_by_age, evicted_by_size = 0, 0

-- Lua's own conversion keeps only 14 digits.
local function int(n)
  return string.format('%d', n)
end

local function status(code, detail)
  return pack('<Bd', code, detail or 0)
end

-- A key outlives its deadline by the slack, so that a busy one is seldom
-- renewed. What has expired is decided by the clock, not by what Redis holds.
local function time_to_live(deadline)
  return max(deadline - now, 0) + slack
end

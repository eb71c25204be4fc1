#!lua flags=allow-oom
-- A script of its own: returns the commands that the store needs and the user may not run.
-- ARGV[1] is a key of the store's; ARGV[2] is the number of replicas to wait for.

local key = ARGV[1]
local needed = {
  { 'EVALSHA', '0', '0' }, { 'TIME' }, { 'EXISTS', key }, { 'UNLINK', key }, { 'PEXPIRE', key, '1' }, { 'PTTL', key },
  { 'GET', key }, { 'SET', key, '' },
  { 'HGET', key, '' }, { 'HMGET', key, '' }, { 'HKEYS', key }, { 'HSET', key, '', '' }, { 'HDEL', key, '' },
  { 'HINCRBY', key, '', '1' },
  { 'ZADD', key, '0', '' }, { 'ZREM', key, '' }, { 'ZRANGE', key, '0', '0' }, { 'ZUNIONSTORE', key, '1', key },
  { 'XADD', key, '1', '', '' }, { 'XRANGE', key, '-', '+' }, { 'XTRIM', key, 'MINID', '1' },
}
if ARGV[2] ~= '0' then
  needed[#needed + 1] = { 'WAIT', '1', '1' }
end

local denied = {}
for _, command in ipairs(needed) do
  if not redis.acl_check_cmd(unpack(command)) then
    denied[#denied + 1] = command[1]
  end
end
return denied

-- KEYS: the backlog's, then all keys of each write
-- ARGV: the most writes that may wait; the TTL of a value in ms; the ID and the
--       origin of the dead letter that this write replaces, or '' twice; a value
--       and its origin per write; the peers; what owner.lua takes
-- Returns 0 if all are queued, else why none is

local QUEUED, FULL, NO_LETTER, SUPERSEDED, OTHER_TARGET = 0, 1, 2, 3, 4
local count, limit, ttl, letter = (#KEYS - OWN_KEYS) / ALL, tonumber(ARGV[1]), ARGV[2], ARGV[3]

-- This is the script's first write, so a Redis that is full refuses the script before anything is queued.
if not use_backlog() then return OTHER_TARGET end
if redis.call('XLEN', stream) + count > limit then return FULL end
if letter == '' then
  if redis.call('XLEN', dead) >= limit then return FULL end
else
  if #redis.call('XRANGE', dead, letter, letter) == 0 then return NO_LETTER end
  if redis.call('HEXISTS', pending, KEYS[OWN_KEYS + 1]) == 1 then return SUPERSEDED end
end

-- The order is the time in microseconds, but past that of every write in any
-- backlog, since the clock may have gone back.
local order = clock[1] * 1000000 + clock[2]
local function raise_order(_, its_state)
  order = math.max(order, tonumber(redis.call('HGET', its_state, 'order') or 0))
end
raise_order(stream, state)
each_peer(5 + 2 * count, raise_order)
order = string.format('%.0f', order + 1)

for i = 1, count do
  local value, key, lease, record, deleted, provisional = ARGV[3 + 2 * i], all_keys(i, OWN_KEYS)
  local fields = {'v', VERSION, 'key', key, 'value', value, 'origin', ARGV[4 + 2 * i], 'order', order, 'rule', definition}
  if letter ~= '' then fields[13], fields[14] = 'retries', ARGV[4] end
  redis.call('HSET', pending, key, redis.call('XADD', stream, '*', unpack(fields)))
  redis.call('DEL', lease, record, deleted, provisional)
  redis.call('SET', key, value, 'PX', ttl)
end
redis.call('HSET', state, 'order', order)
if letter ~= '' then redis.call('XDEL', dead, letter) end
return QUEUED

-- KEYS: settling keys
-- ARGV: the settling time in ms
-- Returns 1 per key
--
-- A client must be able to delete keys when memory is full, and Redis then refuses a plain SET.
-- It lets a script that has written go on, so this starts with a write that needs no memory.

local results = {}
for i, settling in ipairs(KEYS) do
  redis.call('PEXPIRE', settling, ARGV[1])
  redis.call('SET', settling, '', 'PX', ARGV[1])
  results[i] = 1
end
return results

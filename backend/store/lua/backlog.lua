-- The start of every script on a rule's writes that wait for the database.
-- docs/writing.md describes these keys.

local stream, pending, dead, drainer = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local VERSION = '1'

-- Stores a value, marks its key pending and queues it. Deleting the side key
-- ends any lease and cached absence.
local function enqueue(key, side, value, ttl)
  local id = redis.call('XADD', stream, '*', 'v', VERSION, 'key', key, 'value', value)
  redis.call('HSET', pending, key, id)
  redis.call('DEL', side)
  redis.call('SET', key, value, 'PX', ttl)
end


-- KEYS: the backlog's
-- ARGV: keys
-- Returns per key the value of its last pending write, or 0

local values = {}
for i, key in ipairs(ARGV) do
  local id = redis.call('HGET', pending, key)
  local entry = id and redis.call('XRANGE', stream, id, id)[1]
  if id and not entry then redis.call('HDEL', pending, key) end
  values[i] = entry and entry[2][6] or 0
end
return values

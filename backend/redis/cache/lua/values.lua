-- KEYS: keys
-- ARGV: the hash of keys with a pending write, or ''
-- Returns per key: its value and whether it has no TTL, or 0 if it has none or has a pending write

local results = {}
for i, key in ipairs(KEYS) do
  local pending = ARGV[1] ~= '' and redis.call('HEXISTS', ARGV[1], key) == 1
  local value = not pending and is_ours(key) and content(key)
  results[i] = value and {value, redis.call('PTTL', key) == -1 and 1 or 0} or 0
end
return results

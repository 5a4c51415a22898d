-- KEYS: parts
-- ARGV: the flags to add, if any
-- Returns per part, as it was before: 1 if it is sealed, plus 2 if it is adopting
--
-- It also renews the parts.

local results = {}
for i, part in ipairs(KEYS) do
  results[i] = (has(part, SEALED) and 1 or 0) + (has(part, ADOPTING) and 2 or 0)
  redis.call('PEXPIRE', part, LIFETIME)
  for _, flag in ipairs(ARGV) do redis.call('ZADD', part, 0, flag) end
  redis.call('PEXPIRE', part, LIFETIME)
end
return results

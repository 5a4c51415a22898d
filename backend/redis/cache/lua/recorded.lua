-- KEYS: side keys
-- ARGV: per key, the SHA-1 of a value
-- Returns per key: 1 if that value is on record as Levee's fill, else 0

local results = {}
for i, side in ipairs(KEYS) do
  local s = load(side)
  results[i] = (s.digest == ARGV[i] or s.provisional == ARGV[i]) and 1 or 0
end
return results

-- KEYS: pairs of a key and its record
-- ARGV: per pair, the SHA-1 of a value
-- Returns per pair: 1 if the key holds that value, which is now on record as a stale fill, else 0

-- A refresh that has not begun by then needs the value to be adopted again.
local TIME_TO_REFRESH = 60000

local function adopt(key, record, digest)
  if digest_of(key) ~= digest then return 0 end
  write_record(record, digest, now, TIME_TO_REFRESH)
  return 1
end

local results = {}
for i, digest in ipairs(ARGV) do
  results[i] = adopt(KEYS[2 * i - 1], KEYS[2 * i], digest)
end
return results

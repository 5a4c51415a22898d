-- KEYS: pairs of a part and a tag's change marker
-- ARGV: per pair: the tag's digest, and a key
-- Returns per pair: the ms for which the tag's last change is recent, and 1 if it has changed during an adoption
--
-- A new entry replaces the key's last one, so whoever has read that one cannot remove the key from the tag.
-- If Redis refuses an entry, for want of a right or of memory, the part is deleted, and so no longer sealed.

local stamp = string.format('%010d%06d', clock[1], clock[2])

local function list(part, digest, key)
  local start = digest .. #key .. ':' .. key
  local earlier = starting_with(part, start, 1)[1]
  redis.call('ZADD', part, 0, start .. stamp)
  if earlier and earlier ~= start .. stamp then redis.call('ZREM', part, earlier) end
  redis.call('PEXPIRE', part, LIFETIME)
  return has(part, tombstone(digest))
end

local function add(part, marker, digest, key)
  local is_listed, has_changed = pcall(list, part, digest, key)
  if not is_listed then redis.call('DEL', part) end
  return {math.max(redis.call('PTTL', marker), 0), is_listed and has_changed and 1 or 0}
end

local results = {}
for i = 1, #KEYS / 2 do
  results[i] = add(KEYS[2 * i - 1], KEYS[2 * i], ARGV[2 * i - 1], ARGV[2 * i])
end
return results

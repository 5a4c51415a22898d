-- KEYS: pairs of a part and a tag's change marker
-- ARGV: the ms for which a change is recent; the most entries to return; then per pair: the tag's digest
-- Returns per pair: 1 if the part is sealed, else 0; and then the tag's entries

local room = tonumber(ARGV[2])

local function note(part, marker, digest)
  -- This write needs no memory, so a Redis that is full lets the script go on.
  redis.call('PEXPIRE', part, LIFETIME)
  redis.call('SET', marker, '', 'PX', math.max(ARGV[1], redis.call('PTTL', marker)))
  if has(part, ADOPTING) then redis.call('ZADD', part, 0, tombstone(digest)) end
  local entries = starting_with(part, digest, room)
  room = room - #entries
  return {has(part, SEALED) and 1 or 0, entries}
end

local results = {}
for i = 1, #KEYS / 2 do
  results[i] = note(KEYS[2 * i - 1], KEYS[2 * i], ARGV[2 + i])
end
return results

-- KEYS, ARGV: as in client_sets.lua
-- Returns the result that each SET would have now. Only a SET that is dropped counts as an answer.

local function screen(set)
  if set.must_be_sent == '0' and needs_room(set) then redis.call('DEL', set.key) end
  local result, m = judge(set)
  if result > 0 then note_provisional(set, set.digest, result) end
  if result ~= DROPPED then return result end
  if set.must_be_sent == '1' or (set.condition == 'nx' and redis.call('EXISTS', set.key) == 1) then return RELAYED end
  save(set, m)
  redis.call('DEL', set.key)
  return DROPPED
end

local results = {}
for i, set in ipairs(sets) do results[i] = screen(set) end
return results

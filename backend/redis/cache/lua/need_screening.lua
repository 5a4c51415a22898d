-- KEYS, ARGV: as in client_sets.lua
-- Returns per SET: 1 if screen_sets.lua would do anything, else 0

local results = {}
for i, set in ipairs(sets) do
  local result = judge(set)
  results[i] = (result > 0 or (set.must_be_sent == '0' and (result == DROPPED or needs_room(set)))) and 1 or 0
end
return results

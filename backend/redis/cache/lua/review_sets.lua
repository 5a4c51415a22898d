-- KEYS, ARGV: as in client_sets.lua
-- Returns the result of each SET, all of which have run

local results = {}
for i, set in ipairs(sets) do results[i] = review(set) end
return results

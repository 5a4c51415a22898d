-- ARGV: a header to create the filter with; the items' hashes
-- Returns the filter's identity, its number of items, then 1 or 0 per item.
--
-- The identity includes the server's run ID, because a restart or a failover
-- can bring back an older copy of the same filter.

local f, err = open()
if not f and not err then f, err = create(ARGV[1]) end
if not f then return {err = err} end
local result = {redis.call('INFO', 'server'):match('run_id:(%x+)') .. f.id, items(f)}
for at = 1, #ARGV[2], HASH do
  result[#result + 1] = any_has(f, #f, struct.unpack('>I6I6I6', ARGV[2], at)) and 1 or 0
end
return result

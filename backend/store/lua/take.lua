-- KEYS: the backlog's
-- ARGV: the instance's token, the batch's own, the ms for which it claims the
--       drain, the most entries and the most bytes
-- Returns the stream's length, the age of its first entry in ms and the number
-- of dead letters; then, unless another instance drains, each entry's ID,
-- version, key and value

local first = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
local result = {redis.call('XLEN', stream), first and now - first[1]:match('%d+') or 0, redis.call('XLEN', dead)}
local holder = redis.call('GET', drainer)
if not first or (holder and holder:sub(1, #ARGV[1]) ~= ARGV[1]) then return result end
-- DEL comes first, so that the backlog drains when memory is full.
redis.call('DEL', drainer)
redis.call('SET', drainer, ARGV[1] .. ARGV[2], 'PX', ARGV[3])

local entry, count, bytes = first, 0, 0
while entry and count < tonumber(ARGV[4]) and bytes < tonumber(ARGV[5]) do
  local fields = entry[2]
  for _, part in ipairs{entry[1], fields[2], fields[4] or '', fields[6] or ''} do
    result[#result + 1], bytes = part, bytes + #part
  end
  entry, count = redis.call('XRANGE', stream, '(' .. entry[1], '+', 'COUNT', 1)[1], count + 1
end
return result

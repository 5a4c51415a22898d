-- KEYS: the backlog's, then pairs of a key and its side key
-- ARGV: the most writes that may wait; the TTL of a value in ms; the dead letter
--       that this write replaces, or ''; one value per pair
-- Returns {0} if all are queued, else {code} and none is

local QUEUED, FULL, GONE = 0, 1, 2
local count, limit, letter = #ARGV - 3, tonumber(ARGV[1]), ARGV[3]

if redis.call('XLEN', stream) + count > limit then return {FULL} end
if letter == '' and redis.call('XLEN', dead) >= limit then return {FULL} end
if letter ~= '' and #redis.call('XRANGE', dead, letter, letter) == 0 then return {GONE} end
for i = 1, count do
  enqueue(KEYS[3 + 2 * i], KEYS[4 + 2 * i], ARGV[3 + i], ARGV[2])
end
if letter ~= '' then redis.call('XDEL', dead, letter) end
return {QUEUED}

-- KEYS: the list of provisional fills
-- ARGV: the most keys to take
-- Returns the keys whose time is up, which it takes off the list
--
-- It pops, because Redis would count each read of an empty list as a cache miss.

local keys = {}
while #keys < tonumber(ARGV[1]) do
  local first = redis.call('ZPOPMIN', KEYS[1])
  if not first[1] then break end
  if tonumber(first[2]) > now then
    redis.call('ZADD', KEYS[1], first[2], first[1])
    redis.call('PEXPIRE', KEYS[1], TIME_TO_RETRACT)
    break
  end
  keys[#keys + 1] = first[1]
end
return keys

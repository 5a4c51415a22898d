-- KEYS: the list of provisional fills, a sorted set of keys by the time they end
-- ARGV: pairs of a key and the ms that its fill has left
-- Returns 1

for i = 1, #ARGV, 2 do
  redis.call('ZADD', KEYS[1], now + ARGV[i + 1], ARGV[i])
end
redis.call('PEXPIRE', KEYS[1], TIME_TO_RETRACT)
return 1

-- KEYS: the backlog's, then pairs of a key and its side key
-- ARGV: the batch's token; the ms for which it keeps the drain; then per pair:
--       the entry's ID, and why it was rejected or ''
-- Returns {1}, or {0} if the batch has lost the drain and nothing was done

if redis.call('GET', drainer) ~= ARGV[1] then return {0} end
redis.call('PEXPIRE', drainer, ARGV[2])
for i = 1, #ARGV / 2 - 1 do
  local key, side, id, reason = KEYS[3 + 2 * i], KEYS[4 + 2 * i], ARGV[1 + 2 * i], ARGV[2 + 2 * i]
  local entry = reason ~= '' and redis.call('XRANGE', stream, id, id)[1]
  if entry then
    redis.call('XADD', dead, '*', 'v', VERSION, 'key', key, 'value', entry[2][6], 'reason', reason)
  end
  redis.call('XDEL', stream, id)
  -- The value may have been partial or rejected, so the next read loads the row.
  if redis.call('HGET', pending, key) == id then
    redis.call('HDEL', pending, key)
    redis.call('DEL', key, side)
  end
end
return {1}

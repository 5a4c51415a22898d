-- KEYS: the backlog's, then all keys of each entry
-- ARGV: the batch's token; the ms for which it keeps the drain; the ID of the entry
--       that is left to wait, or ''; then per entry: the entry's ID, why it was rejected or '',
--       and its origin; then what owner.lua takes
-- Returns 1, or 0 if the batch has lost the drain and nothing was done

local token, job, waiting = ARGV[1], drain_job(tonumber(ARGV[2])), ARGV[3]

if holder(job) ~= token then return 0 end
go_on_if_full(state)
claim(job, token, job.longest)
use_backlog()
for i = 1, (#KEYS - OWN_KEYS) / ALL do
  local key, lease, record, deleted, provisional = all_keys(i, OWN_KEYS)
  local id, reason, origin = ARGV[1 + 3 * i], ARGV[2 + 3 * i], ARGV[3 + 3 * i]
  local entry = reason ~= '' and redis.call('XRANGE', stream, id, id)[1]
  if entry then
    redis.call('XADD', dead, '*', 'v', VERSION, 'key', key, 'value', entry[2][6], 'reason', reason, 'origin', origin)
  end
  redis.call('XDEL', stream, id)
  -- The value may have been partial, rejected or brought back by a snapshot, so
  -- the next read loads the row.
  if redis.call('HGET', pending, key) == id then
    redis.call('HDEL', pending, key)
    redis.call('DEL', lease, record, deleted, provisional)
    if redis.call('TYPE', key).ok == 'string' then redis.call('DEL', key) end
  end
end
if waiting ~= '' then redis.call('HSET', state, 'waiting', waiting) end
return 1

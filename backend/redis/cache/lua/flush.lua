-- ARGV: FLUSHALL or FLUSHDB; SYNC, ASYNC or ''; the client's database; then pairs
--       of a database and a backlog's stream that the flush would drop
-- Returns the number of pending writes. It flushes only if there are none.

local pending = 0
for i = 4, #ARGV, 2 do
  redis.call('SELECT', ARGV[i])
  pending = pending + redis.call('XLEN', ARGV[i + 1])
end
if pending == 0 then
  redis.call('SELECT', ARGV[3])
  if ARGV[2] == '' then redis.call(ARGV[1]) else redis.call(ARGV[1], ARGV[2]) end
end
return pending

-- KEYS: the backlog's
-- ARGV: the ms for which no write is to be queued, or 0 to lift that
-- Returns the number of pending writes. If there are any, there is no fence.

redis.call('DEL', fence)
local length = redis.call('XLEN', stream)
if length == 0 and ARGV[1] ~= '0' then redis.call('SET', fence, '', 'PX', ARGV[1]) end
return {length}

-- KEYS: a rule's record of the binlog, a hash that does not expire
-- ARGV: the instance's token; the ms for which it claims the lead; the progress
--       that it last read, and the progress to save in its place, or ''
-- Returns 1 if the instance has the lead, else 0; then the saved progress
--
-- Progress is saved only on top of what the instance knows, so that it never
-- skips changes whose invalidation was lost with a failover.

local record = redis.call('HMGET', KEYS[1], 'leader', 'until', 'progress')
local progress = record[3] or ''
if record[1] and record[1] ~= ARGV[1] and record[2] + 0 > now then return {0, progress} end
if ARGV[4] ~= '' and progress == ARGV[3] then progress = ARGV[4] end
redis.call('HSET', KEYS[1], 'leader', ARGV[1], 'until', now + ARGV[2], 'progress', progress)
return {1, progress}

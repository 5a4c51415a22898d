-- KEYS: a rule's record of the binlog, a hash that does not expire
-- ARGV: the instance's name; its definition of the rule; the ms for which it claims the
--       lead; the progress that it last read, and the progress to save in its place, or ''
-- Returns 1 if the instance has the lead, else 0; then the saved progress
--
-- Progress is saved only on top of what the instance knows. Otherwise:
--
--   leader: invalidates a key, and saves the position after its change
--   Redis:  fails over to a replica that has neither
--   leader: saves a later position, so nobody invalidates that key again

local ALIVE = 2000
local hash, instance, definition, ttl, known, progress = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local function field(name) return name .. ':' .. definition end

go_on_if_full(hash)
check_in(hash, read_roster(hash), definition, ALIVE, {'leader', 'until', 'length', 'progress'})
local record = redis.call('HMGET', hash, field('length'), field('progress'))
local job = {hash = hash, field = field('leader'), ends = field('until'), longest = tonumber(record[1] or '')}
local saved = record[2] or ''
if not is_open_to(job, instance) then return {0, saved} end
claim(job, instance, ttl)
if progress ~= '' and saved == known then saved = progress end
redis.call('HSET', hash, field('progress'), saved)
if ttl ~= '0' then redis.call('HSET', hash, field('length'), ttl) end
return {1, saved}

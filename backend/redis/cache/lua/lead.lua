-- KEYS: the record of one binlog, a hash that does not expire
-- ARGV: the instance's name; a digest of its rules; the ms for which it claims the
--       lead; the progress that it last read, and the progress to save in its place, or ''
-- Returns 1 if the instance has the lead, else 0; then the saved progress; and if that is empty,
-- the progress of each other set of rules
--
-- Progress is saved only on top of what the instance knows. Otherwise:
--
--   leader: invalidates a key, and saves the position after its change
--   Redis:  fails over to a replica that has neither
--   leader: saves a later position, so nobody invalidates that key again

local ALIVE = 2000
local hash, instance, rules, ttl, known, progress = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local function field(name) return name .. ':' .. rules end

go_on_if_full(hash)
local ages = read_roster(hash)
local record = redis.call('HMGET', hash, field('length'), field('progress'))
local job = {hash = hash, field = field('leader'), ends = field('until'), longest = tonumber(record[1] or '')}
local reply = {0, record[2] or ''}
if is_open_to(job, instance) then
  if progress ~= '' and reply[2] == known then reply[2] = progress end
  reply[1] = 1
  claim(job, instance, ttl)
  redis.call('HSET', hash, field('progress'), reply[2])
  if ttl ~= '0' then redis.call('HSET', hash, field('length'), ttl) end
end
if reply[2] == '' then
  for other in pairs(ages) do
    local saved = redis.call('HMGET', hash, 'progress:' .. other)[1] or ''
    if saved ~= '' then reply[#reply + 1] = saved end
  end
end
check_in(hash, ages, rules, ALIVE, {'leader', 'until', 'length', 'progress'})
return reply

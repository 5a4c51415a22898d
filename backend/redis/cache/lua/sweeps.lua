-- KEYS: a rule's record of its sweeps, a hash that does not expire
-- ARGV: the instance's name, its definition of the rule, and then backend.SweepReport in
--       the order of its fields
-- Returns backend.SweepRecord, in the order of its fields

local NO_SWEEP, URGENT, OFF = '0', '2', 'off'
local hash, instance, definition = KEYS[1], ARGV[1], ARGV[2]
local alive, asks, swept, servers, last_servers = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5]), ARGV[6], ARGV[7]
local is_first, was_off, catches_up = ARGV[8] == '1', ARGV[9] == '1', ARGV[10] == '1'
local job = {hash = hash, field = 'sweeper:' .. definition, ends = 'until:' .. definition, longest = alive}
go_on_if_full(hash)

local record = redis.call('HMGET', hash, 'asked', 'urgent', 'met:' .. definition, 'servers')
local asked, urgent, met = tonumber(record[1] or 0), tonumber(record[2] or 0), tonumber(record[3] or 0)
local ages = read_roster(hash)
local others, forgot = check_in(hash, ages, definition, alive, {'met', 'sweeper', 'until'})

-- Returns why values may be old although nobody has asked for a sweep, or ''.
local function find_break()
  local before = last_servers ~= '' and last_servers or record[4]
  if servers ~= '' and before and before ~= servers then return 'Redis or the database has restarted, or is another' end
  if not record[1] then return '' end
  if not ages[definition] or (is_first and next(others)) then return 'the rule has had other settings' end
  if forgot then return 'the last instance with other settings has gone' end
  if was_off or (ages[definition] > alive and not catches_up) then return 'the rule has been off' end
  return ''
end

local found = find_break()
if found ~= '' then asks = URGENT end
if holder(job) == instance and swept <= asked then met = math.max(met, swept) end
if asks ~= NO_SWEEP then asked = asked + 1 end
if asks == URGENT then urgent = asked end
redis.call('HSET', hash, 'asked', asked, 'urgent', urgent, 'met:' .. definition, met)
if servers ~= '' then redis.call('HSET', hash, 'servers', servers) end

local is_mine = met < asked and definition ~= OFF and is_open_to(job, instance)
if is_mine then claim(job, instance, alive) end
if met == asked then redis.call('HDEL', hash, job.field) end
return {asked, urgent, met, is_mine and 1 or 0, found}

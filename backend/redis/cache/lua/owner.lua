-- Follows roster.lua and backlog.lua in the scripts that use the backlog. It takes the
-- last two arguments off ARGV: the instance's definition of the rule, and its target.

-- This is backend.BacklogKeptTime.
local KEPT_TIME = 5000
local target = table.remove(ARGV)
local definition = table.remove(ARGV)

-- This key exists while a target is in use. An idle instance renews it, and does not check in.
local function in_use_key(its_target) return stream .. ':used:' .. its_target end

-- Returns the set of the other definitions in use, or nil if the backlog is another target's.
local function use_backlog()
  local owner, ages = redis.call('HGET', state, 'target'), read_roster(state)
  if owner and owner ~= target then
    if redis.call('XLEN', stream) > 0 or redis.call('EXISTS', in_use_key(owner)) == 1 then return nil end
    for _, age in pairs(ages) do
      if age <= KEPT_TIME then return nil end
    end
  end
  if owner ~= target then redis.call('HSET', state, 'target', target) end
  redis.call('SET', in_use_key(target), '', 'PX', KEPT_TIME)
  return (check_in(state, ages, definition, KEPT_TIME, {}))
end

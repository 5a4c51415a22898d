-- Follows roster.lua and backlog.lua in the scripts that use the backlog. It takes the
-- last two arguments off ARGV: the instance's definition of the rule, and its target.

-- This is backend.BacklogKeptTime.
local KEPT_TIME = 5000
local target = table.remove(ARGV)
local definition = table.remove(ARGV)

-- Returns the set of the other definitions in use, or nil if the backlog is another target's.
local function use_backlog()
  local owner, ages = redis.call('HGET', state, 'target'), read_roster(state)
  if owner and owner ~= target then
    if redis.call('XLEN', stream) > 0 then return nil end
    for _, age in pairs(ages) do
      if age <= KEPT_TIME then return nil end
    end
  end
  if owner ~= target then redis.call('HSET', state, 'target', target) end
  return (check_in(state, ages, definition, KEPT_TIME, {}))
end

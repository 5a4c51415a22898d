-- Follows roster.lua and backlog.lua in the scripts that use the backlog. It takes the
-- last two arguments off ARGV: the instance's definition of the rule, and its target.

-- This is backend.BacklogKeptTime.
local KEPT_TIME = 5000
local target = table.remove(ARGV)
local definition = table.remove(ARGV)

-- An idle instance does not check in here. Its heartbeat shows that it still has the definition.
local function has_heartbeat(its_definition)
  for set, age in pairs(read_roster(rules)) do
    local listed = age <= KEPT_TIME and redis.call('HMGET', rules, 'rules:' .. set)[1]
    if listed and listed:find('=' .. its_definition, 1, true) then return true end
  end
end

-- Returns the set of the other definitions in use, or nil if the backlog is another target's.
local function use_backlog()
  local owner, ages = redis.call('HGET', state, 'target'), read_roster(state)
  if owner and owner ~= target then
    if redis.call('XLEN', stream) > 0 then return nil end
    for other, age in pairs(ages) do
      if age <= KEPT_TIME or has_heartbeat(other) then return nil end
    end
  end
  if owner ~= target then redis.call('HSET', state, 'target', target) end
  return (check_in(state, ages, definition, KEPT_TIME, {}))
end

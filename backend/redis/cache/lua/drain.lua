-- Follows election.lua and backlog.lua in the scripts of the instance that drains.

local function drain_job(hold)
  return {hash = state, field = 'drainer', ends = 'until', longest = hold}
end

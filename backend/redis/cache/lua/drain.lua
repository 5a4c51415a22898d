-- Follows election.lua and backlog.lua in the scripts of the instance that drains.

-- The claim is in the state, which cannot be evicted. Instances that do not know
-- the state go by the drainer key, so that is honoured, and kept as a copy.
local function drain_job(hold)
  return {key = drainer, hash = state, field = 'drainer', ends = 'until', longest = hold}
end

-- This must be a script's first write. It starts with DEL, because Redis lets a
-- script that has written go on when memory is full.
local function claim_drain(job, token)
  redis.call('DEL', job.key)
  claim(job, token, job.longest)
end

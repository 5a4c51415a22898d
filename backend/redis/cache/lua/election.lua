-- Follows clock.lua in the scripts that give a job to one instance at a time.
--
-- A job is a table that says where its claim is kept:
--   hash     has no expiry, so that no volatile policy evicts the claim
--   field    has the token
--   ends     is the field with the end of the claim
--   longest  is for how many ms the job was claimed, if that is known. A claim that has more
--            left was made by a clock that has since gone back, and counts for nothing.

-- Returns the token that has the job, or false.
local function holder(job)
  local record = redis.call('HMGET', job.hash, job.field, job.ends)
  local left = (record[2] or 0) - now
  return left > 0 and left <= (job.longest or left) and record[1]
end

-- Every token starts with the name of its instance.
local function is_open_to(job, instance)
  local token = holder(job)
  return not token or token:sub(1, #instance) == instance
end

local function claim(job, token, ms)
  redis.call('HSET', job.hash, job.field, token, job.ends, now + ms)
end

-- Once a script has written, Redis lets it go on even when memory is full. A write that changes nothing is enough.
local function go_on_if_full(hash)
  redis.call('HDEL', hash, '')
end

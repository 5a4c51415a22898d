-- Follows clock.lua in the scripts that give a job to one instance at a time.
--
-- A job is a table that says where its claim is kept, in one place or both:
--   key          a string that holds the token, and expires with the claim
--   hash, field, a hash that has the token in one field and the end of the claim in
--   ends         the other. It has no expiry, so no volatile policy evicts it.
-- and, if it is known for how long the job was claimed:
--   longest      that time in ms. A claim that has more left was made by a clock
--                that has since gone back, and counts for nothing.

-- Returns the token that has the job, or false.
local function holder(job)
  local function is_credible(left) return not job.longest or left <= job.longest end
  if job.key then
    local token = redis.call('GET', job.key)
    if token and is_credible(redis.call('PTTL', job.key)) then return token end
  end
  if not job.hash then return false end
  local record = redis.call('HMGET', job.hash, job.field, job.ends)
  local left = (record[2] or 0) - now
  return left > 0 and is_credible(left) and record[1]
end

-- Every token starts with the name of its instance.
local function is_open_to(job, instance)
  local token = holder(job)
  return not token or token:sub(1, #instance) == instance
end

local function claim(job, token, ms)
  if job.key then redis.call('SET', job.key, token, 'PX', ms) end
  if job.hash then redis.call('HSET', job.hash, job.field, token, job.ends, now + ms) end
end

-- Redis lets a script that has written go on when memory is full, even if that write
-- has changed nothing.
local function go_on_if_full(hash)
  redis.call('HDEL', hash, '')
end

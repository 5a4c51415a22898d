-- KEYS: the key of a job that one instance does at a time
-- ARGV: the instance's name, the ms for which it claims the job
-- Returns 1 if the job is now the instance's, else 0

local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1

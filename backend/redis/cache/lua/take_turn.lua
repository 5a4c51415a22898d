-- KEYS: the key of a job that one instance does at a time
-- ARGV: the instance's name, the ms for which it claims the job
-- Returns 1 if the job is now the instance's, else 0

local job, instance = {key = KEYS[1]}, ARGV[1]

if not is_open_to(job, instance) then return 0 end
claim(job, instance, ARGV[2])
return 1

-- The start of every script that needs the time: now is Redis's, in milliseconds
-- since the epoch, so that the instances' own clocks do not matter.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

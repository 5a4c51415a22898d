-- ARGV: an iterator
-- Returns the next iterator and a chunk. Iterator 1 goes with the header, and
-- any other is one more than the number of layer bytes up to its chunk's end.

local CHUNK = 1048576

local f, err = open()
if not f then return {err = err or 'ERR not found'} end
local iterator = tonumber(ARGV[1])
if iterator == 0 then return {1, redis.call('GETRANGE', key, 0, HEADER - 1)} end
local start = HEADER + iterator - 1
if iterator < 0 or start >= f.size then return {0, ''} end
local chunk = redis.call('GETRANGE', key, start, start + CHUNK - 1)
return {iterator + #chunk, chunk}

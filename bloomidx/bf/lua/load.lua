-- ARGV: an iterator and a chunk from dump.lua; a new ID, since a copy may lack
-- items of the filter that it was taken from
-- Returns OK

local BAD_DATA = {err = 'ERR received bad data'}

local iterator, chunk = tonumber(ARGV[1]), ARGV[2]
local f, err = open()
if err then return {err = err} end
if not f then
  if iterator ~= 1 then return {err = 'ERR not found'} end
  f, err = parse(chunk)
  if not f then return err == WRONG_TYPE and BAD_DATA or {err = err} end
  f.id = ARGV[3]
  allocate(f)
  return {ok = 'OK'}
end
local start = HEADER + iterator - 1 - #chunk
if start < HEADER or start + #chunk > f.size then return BAD_DATA end
redis.call('SETRANGE', key, start, chunk)
f.id = ARGV[3]
save_header(f)
return {ok = 'OK'}

-- ARGV: the header of the new filter
-- Returns OK

local f, err = open()
if f then return {err = 'ERR item exists'} end
if not err then f, err = create(ARGV[1]) end
return f and {ok = 'OK'} or {err = err}

-- KEYS: the backlog's
-- ARGV: what owner.lua takes
-- Returns 0

local listed = redis.call('HGET', state, 'definitions')
if listed and redis.call('XLEN', stream) == 0 then
  redis.call('DEL', in_use_key(target))
  redis.call('HSET', state, 'definitions', (listed:gsub(definition .. '=%d+ ?', '')))
end
return 0

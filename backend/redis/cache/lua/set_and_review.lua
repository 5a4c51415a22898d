-- KEYS: as in client_sets.lua, and then any other keys of the command
-- ARGV: as in client_sets.lua, and then the client's command
-- Returns the command's error; or else its reply, and then the result of each SET

for _, set in ipairs(sets) do
  if needs_room(set) then redis.call('DEL', set.key) end
end
local reply = redis.pcall(unpack(ARGV, 2 + ARGS_EACH * #sets))
if type(reply) == 'table' and reply.err then return reply end

local results = {reply}
for i, set in ipairs(sets) do results[i + 1] = review(set) end
return results

-- KEYS: pairs of a key and its provisional key
-- ARGV: whether to end fills before their time (1 or 0)
-- Returns per pair: the ms that its provisional fill has left, or 0 if it has none now
--
-- Deletes each provisional fill whose time is up. It would have expired by
-- itself, unless a client has moved its expiry.

local function retract(key, provisional)
  local digest = redis.call('GET', provisional)
  if not digest then return 0 end
  local left = ms_left(provisional) - TIME_TO_RETRACT
  if left > 0 and ARGV[1] ~= '1' then return left end
  if digest_of(key) == digest then redis.call('DEL', key) end
  redis.call('DEL', provisional)
  return 0
end

local results = {}
for i = 1, #KEYS / 2 do
  results[i] = retract(KEYS[2 * i - 1], KEYS[2 * i])
end
return results

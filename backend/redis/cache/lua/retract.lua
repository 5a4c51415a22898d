-- KEYS: pairs of a key and its side key
-- ARGV: whether to end fills before their time (1 or 0)
-- Returns per pair: the ms that its provisional fill has left, or 0 if it has none now
--
-- Deletes each provisional fill whose time is up. It would have expired by
-- itself, unless a client has moved its expiry.

local function retract(key, side)
  local s = load(side)
  if s.provisional == '' then return 0 end
  if s.ends > now and ARGV[1] ~= '1' then return s.ends - now end
  if digest_of(key) == s.provisional then redis.call('DEL', key) end
  s.provisional, s.ends = '', 0
  save_even_if_full(side, s)
  return 0
end

local results = {}
for i = 1, #KEYS / 2 do
  results[i] = retract(KEYS[2 * i - 1], KEYS[2 * i])
end
return results

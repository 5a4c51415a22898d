-- KEYS: pairs of a key and its side key
-- Returns an empty array
--
-- Deletes each provisional fill whose time is up. It would have expired by
-- itself, unless a client has moved its expiry.

for i = 1, #KEYS, 2 do
  local key, s = KEYS[i], load(KEYS[i + 1])
  if s.settling > 0 and s.settling <= now and holds_fill(key, s) then
    redis.call('DEL', key)
  end
end
return {}

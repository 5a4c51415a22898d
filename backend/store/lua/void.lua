-- KEYS: side keys
-- ARGV: settling time in ms, then per key: whether the write deletes (1 or 0)
-- Returns an empty array

for i, side in ipairs(KEYS) do
  local s = blank()
  s.settling = ARGV[1 + i] == '1' and now + ARGV[1] or load(side).settling
  -- DEL comes first, because Redis lets a script that has written go on when
  -- memory is full, and a client must be able to delete keys then.
  redis.call('DEL', side)
  if s.settling > now then save(side, s) end
end
return {}

-- KEYS: side keys
-- ARGV: settling time in ms, then per key: whether the write deletes (1 or 0)
-- Returns an empty array

for i, side in ipairs(KEYS) do
  local settling = load(side).settling
  if ARGV[1 + i] == '1' then settling = now + ARGV[1] end
  -- DEL comes first, because Redis lets a script that has written go on when
  -- memory is full, and a client must be able to delete keys then.
  redis.call('DEL', side)
  if settling > now then
    save(side, {token = '', leased = 0, absent = 0, settling = settling})
  end
end
return {}

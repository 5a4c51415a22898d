-- KEYS: all keys of each item
-- Returns an empty array
--
-- Deletes each key that holds the rule's type, and any key's lease and cached absence.
-- The row has changed already, so no new provisional time begins, but one that has
-- begun goes on.

for i = 1, #KEYS / ALL do
  local key, lease, record, _, provisional = all_keys(i)
  redis.call('DEL', lease, record, provisional)
  if is_ours(key) then redis.call('DEL', key) end
end
return {}

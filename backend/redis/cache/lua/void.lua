-- KEYS: side keys
-- ARGV: settling time in ms, then per key: whether the write surely stores a
--       value, and whether it surely deletes it (1 or 0)
-- Returns 1 per key

local results = {}
for i, side in ipairs(KEYS) do
  local stores, deletes = ARGV[2 * i] == '1', ARGV[2 * i + 1] == '1'
  local s = load(side)
  s.token, s.leased, s.absent = '', 0, 0
  if not stores then s.settling = now + ARGV[1] end
  -- After a write that may do nothing, such as SET NX, the digest tells.
  if stores or deletes then s.digest, s.kept, s.fresh = '', 0, 0 end
  -- A client must be able to delete keys when memory is full.
  save_even_if_full(side, s)
  results[i] = 1
end
return results

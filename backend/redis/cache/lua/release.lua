-- KEYS: side keys
-- Returns an empty array
--
-- Ends each lease and cached absence, and keeps what is known of the value.

for _, side in ipairs(KEYS) do
  local s = load(side)
  if s.token ~= '' or s.absent > now then
    s.token, s.leased, s.absent = '', 0, 0
    save_even_if_full(side, s)
  end
end
return {}

-- KEYS: a key's side key
-- Returns the ms that are left of its lease, of its cached absence and of its
-- settling time; then the ms until its fill is stale, and whether that is known

local s = load(KEYS[1])
local function left(time) return math.max(time - now, 0) end
return {left(s.leased), left(s.absent), left(s.settling), s.fresh - now, s.fresh > 0 and 1 or 0}

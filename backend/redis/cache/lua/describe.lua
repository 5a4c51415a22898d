-- KEYS: a key's lease key, record and delete marker
-- Returns the ms that are left of its lease, of its cached absence and of its
-- provisional time; then the ms until its fill is stale, and whether that is known

local holder, left = redis.call('GET', KEYS[1]), ms_left(KEYS[1])
local absence = (holder == NO_ROW or holder == NO_VALUE) and left or 0
local _, fresh = read_record(KEYS[2])
return {left - absence, absence, ms_left(KEYS[3]), fresh - now, fresh > 0 and 1 or 0}

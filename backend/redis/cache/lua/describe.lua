-- KEYS: a key, and its lease key, record and delete marker
-- Returns the key's value, or 0 if it has none of this type, and its PTTL; the ms that are left of its lease, of
-- its cached absence and of its provisional time; then the ms until its fill is stale, and whether that is known

local value = is_ours(KEYS[1]) and content(KEYS[1]) or 0
local holder, left = redis.call('GET', KEYS[2]), ms_left(KEYS[2])
local absence = (holder == NO_ROW or holder == NO_VALUE) and left or 0
local _, fresh = read_record(KEYS[3])
return {value, redis.call('PTTL', KEYS[1]), left - absence, absence, ms_left(KEYS[4]), fresh - now, fresh > 0 and 1 or 0}

-- KEYS: all keys of each item
-- ARGV: token, or '' to take no lease; lease in ms; how many ms before it is
--       stale a value is due; whether values are stale for ever (1 or 0)
-- Returns per item: 0 if it is due, and leased if asked; else the ms until it
-- may be, or -1 if there is no telling

local DUE, UNKNOWN = 0, -1
local ahead, forever = tonumber(ARGV[3]), ARGV[4] == '1'

local function inspect(key, lease, record, deleted)
  local holder = redis.call('GET', lease)
  local is_absent = holder == NO_ROW or holder == NO_VALUE
  if holder and holder ~= CLIENT and not is_absent then return math.max(math.min(ms_left(lease), 100), 1) end
  if redis.call('EXISTS', key) == 0 then
    if is_absent then return math.max(ms_left(lease), 1) end
  else
    local digest, fresh = read_record(record)
    -- The record lasts as long as the value, whose expiry a client may have moved.
    local lifetime = not forever and digest ~= '' and ms_left(key) or 0
    if lifetime > 0 and lifetime > ms_left(record) + 1000 then redis.call('PEXPIRE', record, lifetime) end
    local wait = math.max(fresh - ahead - now, ms_left(deleted))
    if wait > 0 then return wait end
    if not holds_fill(key, digest, forever) then return UNKNOWN end
  end
  if ARGV[1] ~= '' then redis.call('SET', lease, ARGV[1], 'PX', ARGV[2]) end
  return DUE
end

local results = {}
for i = 1, #KEYS / ALL do
  results[i] = inspect(all_keys(i))
end
return results

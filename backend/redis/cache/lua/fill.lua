-- KEYS: all keys of each item
-- ARGV: ms for which a value is served stale, or -1 for ever; whether fills
--       are put on record (1 or 0); the hash of keys with a pending write, or '';
--       then per item: token, kind, value, TTL in ms
-- Returns per item: -1 if refused, else the ms for which the fill is provisional

local REFUSED = -1
local NOTHING, ROW, VALUELESS = '0', '1', '3'
local LONGEST_RECORD = 86400000
local stale, recorded = tonumber(ARGV[1]), ARGV[2] == '1'

local function digest(value) return KIND == 'string' and redis.sha1hex(value) or KIND end

-- ttl stays text if it can, since Redis is slow to format a number.
local function store(key, record, value, ttl)
  if not recorded then return put(key, value, ttl) end
  local sum = digest(value)
  write_record(record, sum, now + ttl, ttl + (stale < 0 and LONGEST_RECORD or stale))
  if stale < 0 then return redis.call('SET', key, value, 'PXAT', signed_expiry(sum)) end
  put(key, value, ttl + stale)
end

-- Usually none of the keys but the leases exists, which one call shows.
local others, ended, used = {}, {}, {}
for i, key in ipairs(KEYS) do
  if i % ALL ~= 2 then others[#others + 1] = key end
end
local is_plain = redis.call('EXISTS', unpack(others)) == 0

local function fill(token, kind, value, ttl, key, lease, record, deleted, provisional)
  if redis.call('GET', lease) ~= token then return REFUSED end
  if used[lease] then return REFUSED end
  used[lease] = true
  local exists = not is_plain and redis.call('EXISTS', key) == 1
  local outdated = ARGV[3] ~= '' and redis.call('HEXISTS', ARGV[3], key) == 1
  if kind == NOTHING or outdated or (exists and not holds_fill(key, (read_record(record)), stale < 0)) then
    ended[#ended + 1] = lease
    return REFUSED
  end

  local left = is_plain and 0 or ms_left(deleted)
  if left > 0 then ttl = math.min(ttl, left) end
  if not is_plain then redis.call('DEL', record, provisional) end
  if exists and (kind ~= ROW or KIND ~= 'string') then redis.call('DEL', key) end
  if kind ~= ROW and tonumber(ttl) > 0 then
    redis.call('SET', lease, kind == VALUELESS and NO_VALUE or NO_ROW, 'PX', ttl)
    return left
  end
  if kind == ROW and left > 0 then
    put(key, value, ttl)
    redis.call('SET', provisional, digest(value), 'PX', left + TIME_TO_RETRACT)
  elseif kind == ROW then
    store(key, record, value, ttl)
  end
  ended[#ended + 1] = lease
  return left
end

local results = {}
for i = 1, #KEYS / ALL do
  local a = 4 * i - 1
  results[i] = fill(ARGV[a + 1], ARGV[a + 2], ARGV[a + 3], ARGV[a + 4], all_keys(i))
end
if ended[1] then redis.call('DEL', unpack(ended)) end
return results

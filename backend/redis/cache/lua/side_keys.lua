-- Precedes every script that uses the side keys of a guarded key. key.go describes them.

-- A lease key holds one of these in place of a token when an absence is cached.
local NO_ROW, NO_VALUE = 'absent', 'valueless'
-- It holds this while clients are computing the value. A load may take that lease, which counts as a change for them.
local CLIENT = 'client'
-- A provisional fill is remembered for this long past its end, in case every instance is down.
local TIME_TO_RETRACT = 3600000

-- A script that takes "all keys" has five for each item, in this order.
local ALL = 5
local function all_keys(item, skipped)
  local last = ALL * item + (skipped or 0)
  return KEYS[last - 4], KEYS[last - 3], KEYS[last - 2], KEYS[last - 1], KEYS[last]
end

local function ms_left(key) return math.max(redis.call('PTTL', key), 0) end

-- Returns nil for a missing key. No client stores another type than a string under a rule of
-- that type, so the type's name stands in for its digest.
local function digest_of(key)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then return redis.call('TYPE', key).ok end
  return type(value) == 'string' and redis.sha1hex(value) or nil
end

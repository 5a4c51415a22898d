-- KEYS: pairs of a key and its lease key
-- ARGV: token, lease in ms, then per pair: the purpose, and whether the table
--       is known to have the ID (1 or 0)
-- Returns per pair: the key's value, a status, or minus the end of the lease that is held

local LEASED, UNLEASED, ABSENT, VALUELESS, NOT_STRING = 0, 1, 3, 4, 5

-- Returns nil if nothing stands in the way of a load.
local function obstacle(key, lease, purpose, found)
  local value = redis.pcall('GET', key)
  if KIND == 'string' then
    if type(value) == 'table' then return NOT_STRING end
  elseif value and purpose == 'fill' then
    return NOT_STRING
  end
  if value and purpose == 'fill' then return value end
  local holder = redis.call('GET', lease)
  if holder == NO_VALUE then return VALUELESS end
  if holder == NO_ROW then return not found and ABSENT or nil end
  if holder and holder ~= CLIENT and purpose == 'fill' then return -redis.call('PEXPIRETIME', lease) end
end

-- Usually none of the keys exists, which one call shows. The shortcut ends when a key is repeated.
local are_clear, leased = redis.call('EXISTS', unpack(KEYS)) == 0, {}

local function claim(key, lease, purpose, found)
  local answer = (not are_clear or leased[lease]) and obstacle(key, lease, purpose, found)
  if answer then return answer end
  if purpose == 'serve' then return UNLEASED end
  redis.call('SET', lease, ARGV[1], 'PX', ARGV[2])
  leased[lease] = true
  return LEASED
end

local results = {}
for i = 1, #KEYS / 2 do
  results[i] = claim(KEYS[2 * i - 1], KEYS[2 * i], ARGV[1 + 2 * i], ARGV[2 + 2 * i] == '1')
end
return results

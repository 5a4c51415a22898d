-- KEYS: pairs of a key and its side key
-- ARGV: token, lease in ms, then one purpose per pair
-- Returns per pair: the key's value, or a verdict

local LEASED, UNLEASED, HELD, ABSENT, NOT_STRING = 0, 1, 2, 3, 4

local function rule(key, side, purpose)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then return NOT_STRING end
  if value and purpose == 'fill' then return value end
  local s = load(side)
  if s.absent > now then return ABSENT end
  if purpose == 'serve' then return UNLEASED end
  if s.leased > now then return HELD end
  s.token, s.leased = ARGV[1], now + ARGV[2]
  save(side, s)
  return LEASED
end

local results = {}
for i = 1, #KEYS / 2 do
  results[i] = rule(KEYS[2 * i - 1], KEYS[2 * i], ARGV[2 + i])
end
return results

-- KEYS: pairs of a key and its side key
-- ARGV: per pair: token, found (1 or 0), value, TTL in ms (0 caches nothing)
-- Returns per pair: a receipt

local REFUSED, ACCEPTED, PROVISIONAL = 0, 1, 2

local function fill(key, side, token, found, value, ttl)
  local s = load(side)
  if s.token ~= token then return REFUSED end
  s.token, s.leased = '', 0

  local receipt = ACCEPTED
  if s.settling > now then
    receipt, ttl = PROVISIONAL, math.min(ttl, s.settling - now)
  end
  if redis.call('EXISTS', key) == 1 then
    receipt = REFUSED
  elseif ttl > 0 and found == '1' then
    redis.call('SET', key, value, 'PX', ttl)
  elseif ttl > 0 then
    s.absent = now + ttl
  end
  save(side, s)
  return receipt
end

local results = {}
for i = 1, #KEYS / 2 do
  local a = 4 * (i - 1)
  results[i] = fill(KEYS[2 * i - 1], KEYS[2 * i], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3], tonumber(ARGV[a + 4]))
end
return results

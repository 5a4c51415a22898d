-- KEYS: pairs of a key and its side key
-- ARGV: per pair: token, found (1 or 0), value, TTL in ms (0 caches nothing)
-- Returns per pair: -1 if refused, else the ms for which the fill is provisional

local REFUSED = -1
local TIME_TO_RETRACT = 1000

local function fill(key, side, token, found, value, ttl)
  local s = load(side)
  if s.token ~= token then return REFUSED end
  s.token, s.leased = '', 0
  if redis.call('EXISTS', key) == 1 then
    save(side, s)
    return REFUSED
  end

  local provisional = math.max(s.settling - now, 0)
  if provisional > 0 then ttl = math.min(ttl, provisional) else s.settling = 0 end
  s.digest, s.kept = '', 0
  if ttl > 0 and found == '1' then
    redis.call('SET', key, value, 'PX', ttl)
    if provisional > 0 then
      s.digest, s.kept = redis.sha1hex(value), s.settling + TIME_TO_RETRACT
    end
  elseif ttl > 0 then
    s.absent = now + ttl
  end
  save(side, s)
  return provisional
end

local results = {}
for i = 1, #KEYS / 2 do
  local a = 4 * (i - 1)
  results[i] = fill(KEYS[2 * i - 1], KEYS[2 * i], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3], tonumber(ARGV[a + 4]))
end
return results

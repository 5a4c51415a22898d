-- KEYS: pairs of a key and its side key
-- ARGV: token, or '' to take no lease; lease in ms; how many ms before it is
--       stale a value is due; whether values are stale for ever (1 or 0)
-- Returns per pair: 0 if it is due, and leased if asked; else the ms until it
-- may be, or -1 if there is no telling

local DUE, UNKNOWN = 0, -1
local ahead, forever = tonumber(ARGV[3]), ARGV[4] == '1'

local function inspect(key, side)
  local s = load(side)
  if s.leased > now then return math.min(s.leased - now, 100) end
  if redis.call('EXISTS', key) == 0 then
    if s.absent > now then return s.absent - now end
  else
    -- The record lasts as long as the value, whose expiry a client may have moved.
    local expiry = not forever and s.digest ~= '' and now + redis.call('PTTL', key) or 0
    if expiry > s.kept + 1000 then
      s.kept = expiry
      save(side, s)
    end
    local wait = math.max(s.fresh - ahead, s.settling) - now
    if wait > 0 then return wait end
    if not holds_fill(key, s, forever) then return UNKNOWN end
  end
  if ARGV[1] ~= '' then
    s.token, s.leased = ARGV[1], now + ARGV[2]
    save(side, s)
  end
  return DUE
end

local results = {}
for i = 1, #KEYS / 2 do
  results[i] = inspect(KEYS[2 * i - 1], KEYS[2 * i])
end
return results

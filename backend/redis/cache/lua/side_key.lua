-- Follows clock.lua in every script that uses a side key.
--
-- A side key is a hash. Its times are Redis's, in milliseconds since the epoch,
-- and it expires with the last of them.
--   token, leased  the load that holds the lease, and until when
--   absent         until when the row's absence is cached
--   valueless      1 if the table has the ID all the same
--   settling       until when fills are provisional, after a delete
--   digest, kept   the SHA-1 of Levee's last fill or adopted value, and until when it is needed
--   fresh          until when that fill is not stale
--   provisional, ends  the SHA-1 of a provisional fill, and when it is to go. No
--                  write clears these, since any write may turn out to do nothing.

-- A provisional fill is remembered for this long, in case every instance is down.
local TIME_TO_RETRACT = 3600000

local function blank()
  return {token = '', leased = 0, absent = 0, valueless = 0, settling = 0, digest = '', kept = 0, fresh = 0, provisional = '', ends = 0}
end

local function load(side)
  local f = redis.call('HMGET', side, 'token', 'leased', 'absent', 'settling', 'digest', 'kept', 'fresh', 'provisional', 'ends', 'valueless')
  if not f[1] then return blank() end
  return {token = f[1], leased = f[2] + 0, absent = f[3] + 0, settling = f[4] + 0, digest = f[5], kept = f[6] + 0, fresh = f[7] + 0,
    provisional = f[8] or '', ends = (f[9] or 0) + 0, valueless = (f[10] or 0) + 0}
end

local function save(side, s)
  local last = math.max(s.leased, s.absent, s.settling, s.kept, s.ends > 0 and s.ends + TIME_TO_RETRACT or 0)
  if last <= now then
    redis.call('DEL', side)
    return
  end
  redis.call('HSET', side, 'token', s.token, 'leased', s.leased, 'absent', s.absent, 'settling', s.settling,
    'digest', s.digest, 'kept', s.kept, 'fresh', s.fresh, 'provisional', s.provisional, 'ends', s.ends, 'valueless', s.valueless)
  redis.call('PEXPIRE', side, last - now)
end

-- Redis lets a script that has written go on when memory is full, so this starts with
-- a write that needs none. DEL would not do: while its slot moves, a key that has been
-- deleted cannot be made again on the same node.
local function save_even_if_full(side, s)
  redis.call('PEXPIRE', side, TIME_TO_RETRACT)
  save(side, s)
end

-- A value that is stale for ever must be refreshed even if its side key is
-- evicted. So its expiry, about a year ahead, ends in 24 bits of its digest.
local SIGNATURE, YEAR = 16777216, 31536000000

local function signed_expiry(digest)
  return now + YEAR - (now + YEAR) % SIGNATURE + tonumber(digest:sub(1, 6), 16)
end

-- Returns nil for a missing key. No client stores another type than a string under a rule of
-- that type, so the type's name stands in for its digest.
local function digest_of(key)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then return redis.call('TYPE', key).ok end
  return type(value) == 'string' and redis.sha1hex(value) or nil
end

-- Any value but Levee's last fill is a client's, and is left alone.
local function holds_fill(key, s, forever)
  if s.digest == '' and not forever then return false end
  local digest = digest_of(key)
  if not digest then return false end
  if s.digest ~= '' or #digest ~= 40 then return digest == s.digest end
  local expiry = redis.call('PEXPIRETIME', key)
  return expiry > 0 and expiry % SIGNATURE == signed_expiry(digest) % SIGNATURE
end

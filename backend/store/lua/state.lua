-- The start of every script that uses a side key.
--
-- A side key is a hash. Its times are Redis's, in milliseconds since the epoch,
-- and it expires with the last of them.
--   token, leased  the load that holds the lease, and until when
--   absent         until when the row's absence is cached
--   settling       until when fills are provisional, after a delete
--   digest, kept   the SHA-1 of Levee's last fill, and until when it is needed

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function blank()
  return {token = '', leased = 0, absent = 0, settling = 0, digest = '', kept = 0}
end

local function load(side)
  local f = redis.call('HMGET', side, 'token', 'leased', 'absent', 'settling', 'digest', 'kept')
  if not f[1] then return blank() end
  return {token = f[1], leased = f[2] + 0, absent = f[3] + 0, settling = f[4] + 0, digest = f[5], kept = f[6] + 0}
end

local function save(side, s)
  local last = math.max(s.leased, s.absent, s.settling, s.kept)
  if last <= now then
    redis.call('DEL', side)
    return
  end
  redis.call('HSET', side, 'token', s.token, 'leased', s.leased, 'absent', s.absent, 'settling', s.settling,
    'digest', s.digest, 'kept', s.kept)
  redis.call('PEXPIRE', side, last - now)
end

-- Any value but Levee's last fill is a client's, and is left alone.
local function holds_fill(key, s)
  if s.digest == '' then return false end
  local value = redis.pcall('GET', key)
  return type(value) == 'string' and redis.sha1hex(value) == s.digest
end


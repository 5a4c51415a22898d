-- The start of every script that uses a side key.
--
-- A side key is a hash. Its times are Redis's, in milliseconds since the epoch,
-- and it expires with the last of them.
--   token, leased  the load that holds the lease, and until when
--   absent         until when the row's absence is cached
--   settling       until when fills are provisional, after a delete

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function load(side)
  local f = redis.call('HMGET', side, 'token', 'leased', 'absent', 'settling')
  return {
    token = f[1] or '',
    leased = tonumber(f[2]) or 0,
    absent = tonumber(f[3]) or 0,
    settling = tonumber(f[4]) or 0,
  }
end

local function save(side, s)
  local last = math.max(s.leased, s.absent, s.settling)
  if last <= now then
    redis.call('DEL', side)
    return
  end
  redis.call('HSET', side, 'token', s.token, 'leased', s.leased, 'absent', s.absent, 'settling', s.settling)
  redis.call('PEXPIRE', side, last - now)
end


-- Follows clock.lua and side_keys.lua in the scripts that tell Levee's fills from clients' values.

-- Returns the digest of the last fill, or ''; and until when that is not stale, or 0.
local function read_record(record)
  local fields = redis.call('HMGET', record, 'digest', 'fresh')
  return fields[1] or '', tonumber(fields[2]) or 0
end

local function write_record(record, digest, fresh, ttl)
  redis.call('HSET', record, 'digest', digest, 'fresh', fresh)
  redis.call('PEXPIRE', record, ttl)
end

-- A value that is stale for ever must be refreshed even if its record is evicted. So it is signed: its expiry is about a
-- year ahead, and ends in 24 bits of its digest.
local SIGNATURE, YEAR = 16777216, 31536000000

local function signed_expiry(digest)
  return now + YEAR - (now + YEAR) % SIGNATURE + tonumber(digest:sub(1, 6), 16)
end

-- Any value but Levee's last fill is a client's, and is left alone.
local function holds_fill(key, on_record, forever)
  if on_record == '' and not forever then return false end
  local digest = digest_of(key)
  if not digest then return false end
  if on_record ~= '' or #digest ~= 40 then return digest == on_record end
  local expiry = redis.call('PEXPIRETIME', key)
  return expiry > 0 and expiry % SIGNATURE == signed_expiry(digest) % SIGNATURE
end

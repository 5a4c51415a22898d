-- Precedes the scripts of a rule's tags. tag.go describes their keys.
--
-- A part is a sorted set in which all scores are 0. An entry is the tag's digest, the key's
-- length, a colon, the key, and the time in microseconds. The members that start with ! are flags.

local SEALED, ADOPTING, LIFETIME = '!sealed', '!adopting', 86400000

local function has(part, member) return redis.call('ZSCORE', part, member) and true or false end

local function starting_with(part, start, limit)
  return redis.call('ZRANGE', part, '[' .. start .. '0', '(' .. start .. ':', 'BYLEX', 'LIMIT', 0, limit)
end

-- During an adoption, this member says that a tag has changed.
local function tombstone(digest) return digest .. '!' end

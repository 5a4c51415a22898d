-- Follows misses.lua in the scripts that judge a client's SETs.
--
-- KEYS: per SET: the key, and its lease, misses, change marker and provisional key
-- ARGV: the number of SETs; then per SET: its value's digest, its connection, its condition, whether
--       it must be sent (1 or 0), its jitter, and the ms for which its tag's change is recent
--
-- A result is one of these, or else the ms for which the value is provisional.

local STORED, DROPPED, RELAYED = 0, -1, -2
local KEYS_EACH, ARGS_EACH, LAX_AFTER, LAX_TIME = 5, 6, 3, 1000

local sets = {}
for i = 1, tonumber(ARGV[1]) do
  local set = {}
  set.key, set.lease, set.misses, set.marker, set.provisional = unpack(KEYS, KEYS_EACH * i - 4, KEYS_EACH * i)
  set.digest, set.connection, set.condition, set.must_be_sent, set.jitter, set.of_tag = unpack(ARGV, ARGS_EACH * i - 4, ARGS_EACH * i + 1)
  sets[i] = set
end

-- Takes the SET for the answer to the latest miss, so that the misses which a change has overtaken stay
-- until every other is answered. Returns the result, and the misses to save, if they have changed.
local function judge(set)
  local recent = recent_for(set.marker, set.of_tag)
  local m, count = read_misses(set.misses, set.lease, recent)
  local own_miss = m.owing[set.connection]
  if count == 0 and not own_miss then return set.condition == 'nx' and RELAYED or recent end

  -- The count can be too low: a SET without a miss, such as the application's own update of its cache, is taken for
  -- the answer to another's. So a SET is also dropped if the miss of its own connection is overtaken.
  local result = m.overtaken == 0 and own_miss and own_miss < 0 and DROPPED or recent
  m.owing[set.connection] = nil
  if count == 0 then return result, m end
  if m.overtaken > 0 then
    -- If more SETs agree than there were misses before the change, one of them was computed after it.
    m.digest, m.agreed = set.digest, (m.digest == set.digest and m.agreed or 0) + 1
    if m.agreed <= m.suspects then
      -- An application that misses more often than it SETs would otherwise never cache a key that keeps changing.
      local is_lax = m.lapsed >= LAX_AFTER and count > m.overtaken
      result = is_lax and LAX_TIME or DROPPED
    end
  end
  local last = m.stack[#m.stack]
  last[2] = last[2] - 1
  if last[2] == 0 then table.remove(m.stack) end
  m.overtaken, m.since, m.refreshing = math.min(m.overtaken, count - 1), nil, nil
  return result, m
end

local function save(set, m)
  if m.stack[1] or next(m.owing) then return redis.call('SET', set.misses, cjson.encode(m), 'KEEPTTL') end
  redis.call('DEL', set.misses)
  if redis.call('GET', set.lease) == CLIENT then redis.call('DEL', set.lease) end
end

-- A reader that was given nil to refresh a value may store with NX, which needs the key to be missing.
local function needs_room(set)
  if set.condition ~= 'nx' then return false end
  local m = read_misses(set.misses, set.lease, 0)
  return m.refreshing and m.owing[set.connection]
end

local function note_provisional(set, digest, left)
  redis.call('SET', set.provisional, digest, 'PX', left + TIME_TO_RETRACT)
end

-- The SET has run. If it is dropped, so is the value that it replaced, since its client may read its own write.
local function review(set)
  local result, m = judge(set)
  if m then save(set, m) end
  if result == RELAYED or (set.condition ~= 'always' and digest_of(set.key) ~= set.digest) then return RELAYED end
  local ttl, MAX_JITTERED = redis.call('PTTL', set.key), 1e12
  if result == DROPPED then
    redis.call('DEL', set.key)
  elseif result ~= STORED and ttl ~= -2 then
    if ttl < 0 or ttl > result then redis.call('PEXPIRE', set.key, result) end
    note_provisional(set, digest_of(set.key), result)
  elseif ttl > 0 and ttl < MAX_JITTERED and set.jitter ~= '0' then
    redis.call('PEXPIRE', set.key, ttl + math.floor(ttl * tonumber(set.jitter)))
  end
  return result
end

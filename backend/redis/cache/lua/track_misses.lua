-- KEYS: per miss: the key, and its lease, its misses and its change marker
-- ARGV: the ms for which readers wait; how many ms before its expiry a value is due; then per miss:
--       its mode, its connection, and the ms for which its tag's change is recent
-- Returns per miss: the key's value, 1 if the reader is to wait, or else 0

local COMPUTE, WAIT, MAX_OWING = 0, 1, 16
local wait, ahead = tonumber(ARGV[1]), tonumber(ARGV[2])

-- If there is no room, the oldest miss gives way.
local function note_owing(owing, connection)
  local size, oldest = 0, nil
  for other, time in pairs(owing) do
    size = size + 1
    if not oldest or math.abs(time) < math.abs(owing[oldest]) then oldest = other end
  end
  if size >= MAX_OWING and not owing[connection] then owing[oldest] = nil end
  owing[connection] = now
end

local function count(m, name, lease, connection, recent)
  note_owing(m.owing, connection)
  local last = m.stack[#m.stack]
  if last and math.floor(last[1] / 1000) == math.floor(now / 1000) then
    last[1], last[2] = now, last[2] + 1
  else
    m.stack[#m.stack + 1] = {now, 1}
  end
  m.lagging = m.lagging or recent > 0 or nil
  redis.call('SET', name, cjson.encode(m), 'PX', MEMORY)
  redis.call('SET', lease, CLIENT, 'PX', MEMORY)
  return COMPUTE
end

-- Once a computation has outlasted the wait, nobody waits for the key until a SET comes. So a key that is
-- never stored holds its readers up only once.
local function must_wait(m, connection)
  if not m.since or now < m.since or now >= m.since + wait then return false end
  return math.abs(m.owing[connection] or 0) < m.since
end

local function track(key, lease, name, marker, mode, connection, of_tag)
  local value = mode ~= 'nil' and redis.pcall('GET', key)
  if type(value) == 'table' or (value and mode == 'look') then return COMPUTE end
  if value and mode ~= 'refresh' then return value end
  local recent = recent_for(marker, of_tag)
  local m = read_misses(name, lease, recent)
  if value then
    local ttl = redis.call('PTTL', key)
    if ttl < 0 or ttl > ahead or recent > 0 or m.refreshing then return value end
    m.refreshing = true
    return count(m, name, lease, connection, recent)
  end
  if mode == 'look' then return must_wait(m, '') and WAIT or COMPUTE end
  if mode == 'wait' and must_wait(m, connection) then return WAIT end
  m.since = m.since or now
  return count(m, name, lease, connection, recent)
end

local results = {}
for i = 1, #KEYS / 4 do
  results[i] = track(KEYS[4 * i - 3], KEYS[4 * i - 2], KEYS[4 * i - 1], KEYS[4 * i], ARGV[3 * i], ARGV[3 * i + 1], ARGV[3 * i + 2])
end
return results

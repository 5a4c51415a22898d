-- Follows clock.lua and side_keys.lua in the scripts of fill: client. MEMORY is how long a miss is remembered, in ms.
--
-- A key's unanswered misses are JSON, with these fields:
--   stack       pairs of a time and a count, the oldest first, with one pair for each second
--   overtaken   how many of the oldest misses came before the last change
--   suspects    what overtaken was at that change
--   lagging     set if a miss came while a change was recent, so that its client may have read a replica
--   digest, agreed   the last SET's value since that change, and how many SETs in a row have had it
--   lapsed      how many misses seem to be abandoned: forgotten, or overtaken again after a later value was stored
--   since       when the first miss since the last SET came
--   owing       for some connections that have had a miss and sent no SET: its time, negative if it is overtaken
--   refreshing  set if a reader was given nil although the key had a value
--
-- The key's lease says CLIENT from the first miss on. Every change ends it.

-- Returns the ms for which the key's last change is recent. of_tag is that time for the key's tag.
local function recent_for(marker, of_tag)
  local left = ms_left(marker)
  if tonumber(of_tag) <= left then return left end
  redis.call('SET', marker, '', 'PX', of_tag)
  return tonumber(of_tag)
end

local function is_forgotten(time) return time + tonumber(MEMORY) <= now end

-- Returns the misses, and their number.
local function read_misses(name, lease, recent)
  local text = redis.call('GET', name)
  local m, count = text and cjson.decode(text) or {stack = {}, owing = {}}, 0
  while m.stack[1] and is_forgotten(m.stack[1][1]) do
    local forgotten = table.remove(m.stack, 1)[2]
    m.lapsed, m.overtaken = m.lapsed + forgotten, math.max(m.overtaken - forgotten, 0)
  end
  for _, pair in ipairs(m.stack) do count = count + pair[2] end
  if count == 0 then m = {stack = {}, owing = m.owing, overtaken = 0, lapsed = 0, lagging = next(m.owing) and m.lagging} end

  -- A value from a replica may be kept only while the change is recent. After that it is as bad as an older one.
  local has_changed = text and (redis.call('GET', lease) ~= CLIENT or (m.lagging and recent == 0))
  if has_changed then
    if m.digest and m.agreed > m.suspects then m.lapsed = math.max(m.lapsed, m.overtaken) end
    m.overtaken, m.suspects, m.lagging, m.digest = count, count, nil, nil
  end
  for connection, time in pairs(m.owing) do
    m.owing[connection] = not is_forgotten(math.abs(time)) and (has_changed and -math.abs(time) or time) or nil
  end
  return m, count
end

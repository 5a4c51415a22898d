-- KEYS: the backlog's
-- ARGV: the instance's name, the batch's token, the ms for which it claims the
--       drain, the most entries and the most bytes; the peers; what owner.lua takes
-- Returns the stream's length, the age of its first entry in ms and the number
-- of dead letters; then two arrays, which are empty if another instance drains:
-- the entries; and per peer its first entry's ID and order, and whether that waits; and last
-- whether the backlog is another target's, and whether other definitions are in use

local instance, job = ARGV[1], drain_job(tonumber(ARGV[3]))
go_on_if_full(state)
local other_definitions = use_backlog()

local function first_from(name, start)
  return redis.call('XRANGE', name, start, '+', 'COUNT', 1)[1]
end

local function is_anothers(entry)
  return entry[2][11] == 'rule' and other_definitions[entry[2][12]]
end

local first = first_from(stream, '-')
local entries, heads = {}, {}
local age = first and math.max(now - first[1]:match('%d+'), 0) or 0
local result = {
  redis.call('XLEN', stream), age, redis.call('XLEN', dead), entries, heads,
  other_definitions and 0 or 1, next(other_definitions or {}) and 1 or 0,
}
if not other_definitions or not first then return result end
if not is_open_to(job, instance) then return result end
if is_anothers(first) then
  -- The claim is given up, so that the entry's own definition can drain at once.
  redis.call('HDEL', job.hash, job.field)
  return result
end
claim(job, ARGV[2], job.longest)

local entry, bytes = first, 0
while entry and not is_anothers(entry) and #entries < tonumber(ARGV[4]) and bytes < tonumber(ARGV[5]) do
  entries[#entries + 1] = entry
  for _, part in ipairs(entry[2]) do bytes = bytes + #part end
  entry = first_from(stream, '(' .. entry[1])
end
each_peer(6, function(its_stream, its_state)
  local head = first_from(its_stream, '-') or {'', {}}
  local waits = redis.call('HGET', its_state, 'waiting') == head[1]
  heads[#heads + 1] = {head[1], head[2][9] == 'order' and head[2][10] or '', waits and 1 or 0}
end)
return result

-- KEYS: the record of the rules, their sweeps and their leaders, a hash that does not expire
-- ARGV: the instance's name; a digest of its rules, and the rules as 'name=definition ...'; Alive, Roster
--       and Version of backend.Heartbeat; the five fields of its claim, which are empty if it has none;
--       and the eleven fields of each report
-- Returns the record's ID and the roster. For a refusal, 0 follows, and then each set's rules and
-- whether it has stopped. Otherwise the version follows, the result of the claim, and then each
-- rule's name and backend.SweepRecord.
--
-- The field 'records' has the sweeps of all rules as JSON, so that the number of rules does not
-- change the number of commands.

local NO_SWEEP, URGENT, OFF, FIRST_REPORT = '0', '2', 'off', 12
local hash, instance, set, rules = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local alive, known_roster, known_version = tonumber(ARGV[4]), ARGV[5], tonumber(ARGV[6])
local head = redis.call('HMGET', hash, 'id', 'version', 'definitions')
local id, version = head[1] or '', tonumber(head[2] or 1)

local function definitions_in(text) return text:gmatch('([^ ]+)=(%w+)') end
local function rules_of(digest) return redis.call('HMGET', hash, 'rules:' .. digest)[1] or '' end

local function spell_roster(ages)
  local list = {}
  for digest, age in pairs(ages) do list[#list + 1] = digest .. (age > alive and '!' or '') end
  table.sort(list)
  return id .. ':' .. table.concat(list, ' ')
end

local ages = ages_in(head[3])
local roster = spell_roster(ages)
if roster ~= known_roster then
  local reply = {id, roster, 0}
  for digest, age in pairs(ages) do
    reply[#reply + 1] = {rules_of(digest), age > alive and 1 or 0}
  end
  return reply
end

go_on_if_full(hash)
if id == '' then
  id = instance .. clock[1] .. '.' .. clock[2]
  redis.call('HSET', hash, 'id', id)
end
if not ages[set] then redis.call('HSET', hash, 'rules:' .. set, rules) end
local live, forgot = check_in(hash, ages, set, alive, {'rules'})
live[set] = true
for digest in pairs(live) do live[digest] = 0 end
local lead = ARGV[8] == '' and {0, ''} or claim_lead(hash, instance, unpack(ARGV, 7, 11))
local reply = {id, spell_roster(live), version, lead}
if version == known_version and #ARGV < FIRST_REPORT and not forgot then return reply end

local saved = redis.call('HMGET', hash, 'records')[1]
local records, mine, reasons, has_changed = saved and cjson.decode(saved) or {}, {}, {}, false
for rule, definition in definitions_in(rules) do mine[rule] = definition end

local function put(record, field, value)
  has_changed, record[field] = has_changed or record[field] ~= value, value
end

-- A claim with more time left than its whole length was made before the clock went back.
local function sweeper_of(record, definition)
  local left = (record['until:' .. definition] or 0) - now
  return left > 0 and left <= alive and record['sweeper:' .. definition]
end

local function is_served_by_all(rule)
  for digest in pairs(live) do
    local definition = (' ' .. rules_of(digest)):match(' ' .. rule:gsub('%p', '%%%0') .. '=(%w+)')
    if not definition or definition == OFF then return false end
  end
  return true
end

-- Reports whether a forced sweep is part of the rule's first start. See Grace in backend.SweepReport.
local function is_within_grace(rule, record, forced, grace)
  if mine[rule] == OFF and record.grace then put(record, 'grace', 0) end
  if mine[rule] and mine[rule] ~= OFF and not record.grace then
    put(record, 'grace', grace > 0 and now + grace or 0)
    put(record, 'rollout', grace > 0 or nil)
  end
  local is_within = now < (record.grace or 0) or (record.rollout and forced == ROLLED_OUT)
  if record.rollout and is_served_by_all(rule) then put(record, 'rollout', nil) end
  return is_within
end

local function note_request(rule, request, forced, servers, last_servers, grace)
  local record = records[rule] or {asked = 0, urgent = 0}
  if not records[rule] then forced, has_changed = '', true end
  if is_within_grace(rule, record, forced, grace) then forced = '' end
  local before = last_servers ~= '' and last_servers or record.servers
  if servers ~= '' and before and before ~= servers then forced = 'Redis or the database has restarted, or is another' end
  if servers ~= '' then put(record, 'servers', servers) end
  if request ~= NO_SWEEP or forced ~= '' then put(record, 'asked', record.asked + 1) end
  if request == URGENT or forced ~= '' then put(record, 'urgent', record.asked) end
  records[rule], reasons[rule] = record, forced
end

-- The sweep counts even if the instance's claim has lapsed, as after an outage, unless another has taken over.
local function note_sweep(record, definition, swept)
  local before = record['swept:' .. definition] or 0
  if record['sweeper:' .. definition] == instance and swept <= record.asked and swept > before then
    put(record, 'swept:' .. definition, swept)
  end
end

local function assign_sweep(record, definition)
  local sweeper = sweeper_of(record, definition)
  if (record['swept:' .. definition] or 0) == record.asked then
    put(record, 'sweeper:' .. definition, nil)
    put(record, 'until:' .. definition, nil)
  elseif not sweeper or sweeper == instance then
    put(record, 'sweeper:' .. definition, instance)
    put(record, 'until:' .. definition, now + alive)
  end
end

local function forget_stopped_definitions()
  local in_use = {}
  for digest in pairs(live) do
    for rule, definition in definitions_in(rules_of(digest)) do in_use[rule .. '=' .. definition] = true end
  end
  for rule, record in pairs(records) do
    local unused = {}
    for field in pairs(record) do
      local definition = field:match(':(%w+)$')
      if definition and not in_use[rule .. '=' .. definition] then unused[#unused + 1] = field end
    end
    for _, field in ipairs(unused) do put(record, field, nil) end
  end
end

if forgot then forget_stopped_definitions() end
for i = FIRST_REPORT, #ARGV, 11 do
  local rule, can_sweep, proven = ARGV[i], ARGV[i + 5] == '1', ARGV[i + 7]
  if can_sweep and records[rule] then note_sweep(records[rule], mine[rule], tonumber(ARGV[i + 6])) end
  note_request(rule, ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], ARGV[i + 4], tonumber(ARGV[i + 10]))
  if can_sweep then assign_sweep(records[rule], mine[rule]) end
  if proven ~= '' then redis.call('HSET', hash, 'proof:' .. proven, ARGV[i + 8], 'proof:' .. ARGV[i + 9], 1) end
end
if has_changed then
  reply[3] = version + 1
  redis.call('HSET', hash, 'version', reply[3], 'records', cjson.encode(records))
end

for rule, definition in definitions_in(rules) do
  local record = records[rule] or {asked = 0, urgent = 0}
  local is_mine = sweeper_of(record, definition) == instance
  reply[#reply + 1] = {rule, record.asked, record.urgent, record['swept:' .. definition] or 0, is_mine and 1 or 0, reasons[rule] or ''}
end
return reply

-- Follows clock.lua in the scripts that tell apart the definitions of a rule, or of a set of rules.
--
-- A roster is a field of a hash, roster or 'definitions' unless another is named. It lists the definitions in
-- use, each with the time when it was last seen. Each definition's own fields end in a colon and its digest.

-- Returns the ms since each definition of a roster was last seen.
local function ages_in(roster)
  local ages = {}
  for definition, seen in (roster or ''):gmatch('(%w+)=(%d+)') do
    ages[definition] = math.abs(now - seen)
  end
  return ages
end

local function read_roster(hash) return ages_in(redis.call('HMGET', hash, 'definitions')[1]) end

-- Notes that mine is in use. It forgets the definitions that are older than alive, with their
-- fields of the given names. Returns the set of the others, and whether it forgot any.
local function check_in(hash, ages, mine, alive, names, roster)
  local list, others, forgot = {string.format('%s=%.0f', mine, now)}, {}, false
  for definition, age in pairs(ages) do
    if definition ~= mine and age <= alive then
      list[#list + 1], others[definition] = string.format('%s=%.0f', definition, now - age), true
    elseif definition ~= mine then
      forgot = true
      for _, name in ipairs(names) do redis.call('HDEL', hash, name .. ':' .. definition) end
    end
  end
  redis.call('HSET', hash, roster or 'definitions', table.concat(list, ' '))
  return others, forgot
end

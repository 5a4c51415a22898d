-- What the filter scripts use of Redis, and the embedded one lacks: the library struct, for
-- big-endian fields, and BITFIELD, for setting single bits.

local SIZES = {B = 1, H = 2}

local struct = {}

function struct.pack(layout, ...)
  local values, parts = {...}, {}
  for code, digits in layout:gmatch('(%a)(%d*)') do
    local value, part = values[#parts + 1], ''
    for _ = 1, code == 'c' and 0 or SIZES[code] or tonumber(digits) do
      part = string.char(value % 256) .. part
      value = math.floor(value / 256)
    end
    parts[#parts + 1] = code == 'c' and value or part
  end
  return table.concat(parts)
end

function struct.unpack(layout, text, at)
  local values = {}
  at = at or 1
  for code, digits in layout:gmatch('(%a)(%d*)') do
    local last, number = at + (SIZES[code] or tonumber(digits)) - 1, 0
    for i = at, last do number = number * 256 + text:byte(i) end
    values[#values + 1] = code == 'c' and text:sub(at, last) or number
    at = last + 1
  end
  return unpack(values)
end

local embedded = redis
local redis = {pcall = embedded.pcall}

function redis.call(command, key, ...)
  if command ~= 'BITFIELD' then return embedded.call(command, key, ...) end
  local args, old = {...}, {}
  for i = 1, #args, 4 do old[#old + 1] = embedded.call('SETBIT', key, args[i + 2], args[i + 3]) end
  return old
end


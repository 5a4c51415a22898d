-- ARGV: a header to create the filter with, or ''; the items' hashes
-- Returns per item 1 if it is new, else 0. A negative code ends the array early.

local FULL, TOO_LARGE = -1, -2

local f, err = open()
local missing = not f and not err and ARGV[1] ~= ''
if missing then f, err = parse(ARGV[1]) end
if not f then return {err = err or 'ERR not found'} end
-- Only layers that do not expand can multiply within one call.
local refusal = too_much(ARGV[2], #f + (f.expansion == 1 and #ARGV[2] / HASH / f.capacity or 0))
if refusal then return refusal end
if missing then allocate(f) end

-- Sets the item's bits with one call, and reports whether any was clear.
local function set(layer, x, y, z)
  local bits, call = layer.bits, layer.call or {}
  for i = 1, 4 * layer.hashes, 4 do
    x = x % bits
    if not layer.call then call[i], call[i + 1], call[i + 3] = 'SET', 'u1', '1' end
    call[i + 2] = layer.first + x
    x, y = x + y % bits, y % bits + z
  end
  layer.call = call
  local old = redis.call('BITFIELD', key, unpack(call))
  for i = 1, #old do
    if old[i] == 0 then return true end
  end
  return false
end

local function add(x, y, z)
  local full = f.count == f[#f].capacity
  if any_has(f, full and #f or #f - 1, x, y, z) then return 0 end
  if full then
    if f.expansion == 0 then return FULL end
    if not add_layer(f) then return TOO_LARGE end
    f.count = 0
    allocate(f)
  end
  if not set(f[#f], x, y, z) then return 0 end
  f.count = f.count + 1
  return 1
end

local results, changed = {}, false
for at = 1, #ARGV[2], HASH do
  local result = add(struct.unpack('>I6I6I6', ARGV[2], at))
  results[#results + 1], changed = result, changed or result == 1
  if result < 0 then break end
end
if changed then save_header(f) end
return results

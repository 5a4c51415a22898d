-- The start of every filter script. KEYS[1] is the filter.
-- docs/storage.md describes the stored format.

local key = KEYS[1]
local MAGIC, VERSION, HEADER, LAYOUT = '\137LVBF\r\n', 1, 32, '>c7BHHHI4I4c10'
local MAX_BYTES, MAX_HASHES, HASH = 536870912, 2048, 18
local WRONG_TYPE = 'WRONGTYPE Operation against a key holding the wrong kind of value'

-- Adds a layer to the description f, unless it would be too large.
local function add_layer(f)
  local last = f[#f]
  local capacity, hashes = last and last.capacity * f.expansion or f.capacity, f.hashes + #f
  local bytes = math.floor(capacity * hashes * 3 / 16) + 8
  if f.size + bytes > MAX_BYTES or hashes > MAX_HASHES then return false end
  f[#f + 1] = {first = f.size * 8, bits = bytes * 8, capacity = capacity, hashes = hashes}
  f.size = f.size + bytes
  return true
end

-- Returns the filter that a header describes, or nil and an error.
local function parse(header)
  if #header ~= HEADER or header:sub(1, #MAGIC) ~= MAGIC then return nil, WRONG_TYPE end
  local _, version, hashes, expansion, layers, capacity, count, id = struct.unpack(LAYOUT, header)
  if version ~= VERSION then return nil, 'ERR levee: this filter needs a newer Levee' end
  local f = {hashes = hashes, expansion = expansion, capacity = capacity, count = count, id = id, size = HEADER}
  for _ = 1, layers do
    if not add_layer(f) then return nil, 'ERR levee: the filter would be larger than a Redis string can be' end
  end
  if layers == 0 or hashes == 0 or count > f[#f].capacity then return nil, WRONG_TYPE end
  return f
end

-- Returns the stored filter; or nil, and an error unless the key is missing.
local function open()
  local header = redis.pcall('GETRANGE', key, '0', '31')
  if type(header) == 'table' then return nil, header.err end
  if header == '' and redis.call('EXISTS', key) == 0 then return nil end
  local f, err = parse(header)
  if f and redis.call('STRLEN', key) ~= f.size then return nil, WRONG_TYPE end
  return f, err
end

-- Returns an error reply if testing the hashed items against so many layers would
-- keep Redis busy for seconds.
local function too_much(hashes, layers)
  if #hashes / HASH * layers > 1500000 then
    return {err = 'ERR levee: too many items for a filter with so many layers; split the call'}
  end
end

local function has(layer, x, y, z)
  local bits = layer.bits
  for _ = 1, layer.hashes do
    x = x % bits
    if redis.call('GETBIT', key, layer.first + x) == 0 then return false end
    x, y = x + y % bits, y % bits + z
  end
  return true
end

-- Reports whether any of the first n layers has the item.
local function any_has(f, n, x, y, z)
  for i = n, 1, -1 do
    if has(f[i], x, y, z) then return true end
  end
  return false
end


-- Follows filter.lua in the scripts that change or count a filter.

local function save_header(f)
  redis.call('SETRANGE', key, 0, struct.pack(LAYOUT, MAGIC, VERSION, f.hashes, f.expansion, #f, f.capacity, f.count, f.id))
end

local function allocate(f)
  redis.call('SETRANGE', key, f.size - 1, '\0')
  save_header(f)
end

local function create(header)
  local f, err = parse(header)
  if f then allocate(f) end
  return f, err
end

local function items(f)
  local n = f.count
  for i = 1, #f - 1 do n = n + f[i].capacity end
  return n
end


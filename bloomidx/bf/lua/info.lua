-- Returns the capacity, size, layers, items and expansion; nothing if the key is missing

local f, err = open()
if not f then return err and {err = err} or {} end
local capacity = 0
for _, layer in ipairs(f) do capacity = capacity + layer.capacity end
return {capacity, f.size, #f, items(f), f.expansion}

-- ARGV: the items' hashes
-- Returns 1 or 0 per item

local f, err = open()
if err and err:sub(1, 9) ~= 'WRONGTYPE' then return {err = err} end
local refusal = f and too_much(ARGV[1], #f)
if refusal then return refusal end
local found = {}
for at = 1, #ARGV[1], HASH do
  found[#found + 1] = f and any_has(f, #f, struct.unpack('>I6I6I6', ARGV[1], at)) and 1 or 0
end
return found

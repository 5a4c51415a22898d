-- KEYS: a key's lease, its misses and its change marker
-- Returns the number of unanswered misses, and how many of them came before a change

local m, count = read_misses(KEYS[2], KEYS[1], ms_left(KEYS[3]))
return {count, m.overtaken}

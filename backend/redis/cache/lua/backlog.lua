-- The start of every script on a rule's writes that wait for the database.
-- docs/storage.md describes these keys.

local stream, pending, dead, state = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local OWN_KEYS, VERSION = 4, '1'

-- Calls visit with the stream and the state of each other rule's backlog, in that
-- rule's database. ARGV[at] is this rule's database, and those triples follow it.
local function each_peer(at, visit)
  local selected = ARGV[at]
  for i = at + 1, #ARGV, 3 do
    if ARGV[i] ~= selected then redis.call('SELECT', ARGV[i]) end
    selected = ARGV[i]
    visit(ARGV[i + 1], ARGV[i + 2])
  end
  if selected ~= ARGV[at] then redis.call('SELECT', ARGV[at]) end
end

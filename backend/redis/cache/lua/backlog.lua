-- The start of every script on a rule's writes that wait for the database.
-- docs/writing.md describes these keys.

local stream, pending, dead, state, drainer = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local OWN_KEYS, VERSION = 5, '1'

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

-- Returns the token that has the drain, or false. A claim that lasts longer than
-- hold was made by a clock that has since gone back.
--
-- The claim is in the state, which cannot be evicted. Instances that do not know
-- the state go by the drainer key, so that is honoured, and kept as a copy.
local function holder(now, hold)
  local copy = redis.call('GET', drainer)
  if copy and redis.call('PTTL', drainer) <= hold then return copy end
  local claim = redis.call('HMGET', state, 'drainer', 'until')
  local left = (claim[2] or 0) - now
  return left > 0 and left <= hold and claim[1]
end

-- This must be a script's first write. It starts with DEL, because Redis lets a
-- script that has written go on when memory is full.
local function claim(token, now, hold)
  redis.call('DEL', drainer)
  redis.call('SET', drainer, token, 'PX', hold)
  redis.call('HSET', state, 'drainer', token, 'until', now + hold)
end


-- Follows roster.lua in beat.lua, and applies a backend.LeadClaim.
--
-- The field 'leads:FEED' is the roster of the sets of rules that follow a feed. Each set has a
-- leader, the end and the length of that leader's claim, and a checkpoint.
--
-- A checkpoint is saved only on top of the one that the instance knows. Otherwise:
--
--   leader: invalidates a key, and saves the position after its change
--   Redis:  fails over to a replica that has neither
--   leader: saves a later position, so nobody invalidates that key again

-- Returns 1 if the instance has the lead, else 0; then the saved checkpoint; and if that is empty,
-- the checkpoint of each other set of rules.
local function claim_lead(hash, instance, feed, set, ttl, known, checkpoint)
  local ALIVE = 2000
  local roster = 'leads:' .. feed
  local function field(name) return name .. ':' .. set end

  local lead = redis.call('HMGET', hash, field('leader'), field('until'), field('length'), field('checkpoint'), roster)
  local ages = ages_in(lead[5])
  local leader, left, length, saved = lead[1], (lead[2] or 0) - now, tonumber(lead[3] or 0), lead[4] or ''
  -- A claim with more time left than its whole length was made before the clock went back.
  local leads = leader == instance or left <= 0 or left > length
  if leads then
    if checkpoint ~= '' and saved == known then saved = checkpoint end
    redis.call('HSET', hash, field('leader'), instance, field('until'), now + ttl, field('length'), ttl, field('checkpoint'), saved)
  end
  local reply = {leads and 1 or 0, saved}
  if saved == '' then
    for other in pairs(ages) do
      local theirs = redis.call('HMGET', hash, 'checkpoint:' .. other)[1] or ''
      if theirs ~= '' then reply[#reply + 1] = theirs end
    end
  end
  check_in(hash, ages, set, ALIVE, {'leader', 'until', 'length', 'checkpoint'}, roster)
  return reply
end

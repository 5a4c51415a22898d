-- KEYS: keys that clients may be tracking
-- Returns an empty array
--
-- Redis sends an invalidation only when a key changes, so each missing key is
-- created and deleted, which nobody can see in between. The first DEL lets the
-- script go on when memory is full.

for _, key in ipairs(KEYS) do
  if redis.call('EXISTS', key) == 0 then
    redis.call('DEL', key)
    redis.call('SET', key, '')
    redis.call('DEL', key)
  end
end
return {}

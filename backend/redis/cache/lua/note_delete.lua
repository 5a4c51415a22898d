-- KEYS: the delete markers of the guarded keys that are about to be deleted
-- ARGV: the ms for which fills are provisional from now on
-- Returns nothing
--
-- A client must be able to delete keys when memory is full, and Redis then refuses a plain SET.
-- It lets a script that has written go on, so this starts with a write that needs no memory.

redis.call('PEXPIRE', KEYS[1], ARGV[1])
for i = 1, #KEYS do redis.call('SET', KEYS[i], '', 'PX', ARGV[1]) end

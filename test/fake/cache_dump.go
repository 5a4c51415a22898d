package fake

// Dump copies one key, which must exist. restore puts the copy back, as RESTORE does
// with REPLACE: unlike Store.Restore, it shows no sign of a restart.
func (c StoreClient) Dump(key string) (restore func()) {
	var dumped storedValue
	c.store.with(c.db, func(k *keyspace) { dumped, _ = k.get(key) })
	return func() { c.store.with(c.db, func(k *keyspace) { k.set(key, dumped) }) }
}

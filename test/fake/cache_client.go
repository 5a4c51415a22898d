package fake

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// A StoreClient uses one database of a Store directly, as the commands that Levee
// relays do. It voids no lease.
type StoreClient struct {
	store *Store
	db    int
}

// Client returns a client of database db.
func (s *Store) Client(db int) StoreClient { return StoreClient{s, db} }

// Get returns the string that key holds.
func (c StoreClient) Get(key string) (value string, found bool) {
	c.store.with(c.db, func(k *keyspace) {
		bytes := k.bytes(key)
		value, found = string(bytes), bytes != nil
	})
	return value, found
}

// TTL returns what PTTL does: -1 ms for a key that does not expire, and -2 ms for
// one that is missing.
func (c StoreClient) TTL(key string) (ttl time.Duration) {
	c.store.with(c.db, func(k *keyspace) { ttl = k.ttl(key).duration() })
	return ttl
}

// Keys returns the keys in order, without Levee's own.
func (c StoreClient) Keys() (keys []string) {
	c.store.with(c.db, func(k *keyspace) { keys = k.keys() })
	return keys
}

// Set stores a string, which does not expire if ttl is zero.
func (c StoreClient) Set(key, value string, ttl time.Duration) {
	c.store.with(c.db, func(k *keyspace) { k.set(key, storedValue{text: value, expires: k.expiry(ttl)}) })
}

// SetOtherType stores something that is no string.
func (c StoreClient) SetOtherType(key string) {
	c.store.with(c.db, func(k *keyspace) { k.set(key, storedValue{notString: true}) })
}

// Del deletes a key.
func (c StoreClient) Del(key string) {
	c.store.with(c.db, func(k *keyspace) { k.delete(key) })
}

// Expire moves a key's expiry, or removes it if ttl is zero.
func (c StoreClient) Expire(key string, ttl time.Duration) {
	c.store.with(c.db, func(k *keyspace) {
		if v, found := k.get(key); found {
			v.expires, v.signed = k.expiry(ttl), false
			k.set(key, v)
		}
	})
}

func (k *keyspace) expiry(ttl time.Duration) millis {
	if ttl == 0 {
		return 0
	}
	return k.now + toMillis(ttl)
}

// AddToFilter is BF.ADD. It panics if the key holds anything but a filter.
func (c StoreClient) AddToFilter(key, item string) {
	c.store.with(c.db, func(k *keyspace) {
		filter, err := k.filter(key)
		if err != nil {
			panic(err)
		}
		if !slices.Contains(filter.items, item) {
			filter.items = append(slices.Clip(filter.items), item)
			k.set(key, filter)
		}
	})
}

// Flush empties the database.
func (c StoreClient) Flush() {
	c.store.with(c.db, func(*keyspace) { c.store.flush(func(db int) bool { return db == c.db }) })
}

// EvictSideKey loses a key's lease, its cached absence and the record of its fill.
func (c StoreClient) EvictSideKey(key string) {
	c.store.with(c.db, func(k *keyspace) { delete(k.sides, key) })
}

// EvictRecord loses the record of the rules, their sweeps and their leaders.
func (c StoreClient) EvictRecord() {
	c.store.with(c.db, func(k *keyspace) { k.rules = newRulesRecord() })
}

// voidBy applies a command of an inline void to the side keys. It reports false for any other command.
func (c StoreClient) voidBy(args []string) (isVoid bool) {
	names := args[1:]
	if args[0] == "EVAL" {
		names = args[min(3, len(args)):]
	}
	c.store.with(c.db, func(k *keyspace) {
		for _, name := range names {
			kind, tagged, _ := strings.Cut(name, "{")
			_, key, _ := strings.Cut(tagged, "}")
			s := k.side(key)
			switch args[0] + " " + kind {
			case "EVAL levee:settling:":
				life, _ := strconv.Atoi(args[len(args)-1])
				s.settling = k.now + millis(life)
			case "DEL levee:lease:":
				s.release()
			case "DEL levee:":
				s.forgetFill()
			default:
				return
			}
			k.sides[key], isVoid = s, true
		}
	})
	return isVoid
}

package write

import (
	"context"
	"slices"
	"sync"
)

// keyLocks let one of an instance's writes of a key reach the database at a time. The
// others would only wait there for its lock, each on a connection.
type keyLocks struct {
	mu    sync.Mutex // guards byKey, and the users of each keyLock
	byKey map[string]*keyLock
}

type keyLock struct {
	taken chan struct{}
	users int
}

// take locks the keys in sorted order, so that two callers cannot deadlock.
func (ls *keyLocks) take(ctx context.Context, keys []string) (leave func(), err error) {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	for i, key := range keys {
		select {
		case ls.join(key).taken <- struct{}{}:
		case <-ctx.Done():
			ls.leave(keys[:i+1], i)
			return nil, ctx.Err()
		}
	}
	return func() { ls.leave(keys, len(keys)) }, nil
}

func (ls *keyLocks) join(key string) *keyLock {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byKey[key] == nil {
		ls.byKey[key] = &keyLock{taken: make(chan struct{}, 1)}
	}
	ls.byKey[key].users++
	return ls.byKey[key]
}

// leave gives up the keys that were joined, and unlocks the first had of them.
func (ls *keyLocks) leave(keys []string, had int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for i, key := range keys {
		t := ls.byKey[key]
		if i < had {
			<-t.taken
		}
		t.users--
		if t.users == 0 {
			delete(ls.byKey, key)
		}
	}
}

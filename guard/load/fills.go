package load

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"levee/backend"
)

// PendingFills tracks the instance's fills that Redis has yet to acknowledge. Their readers may have been
// answered already, so a command that could see the difference has to wait:
//
//	A: GET k, and is given the row
//	A: EXISTS k, which would say 0
//
// The zero value is ready for use.
type PendingFills struct {
	count atomic.Int32

	mu sync.Mutex // guards ended
	// ended has, for each key, a channel that is closed once its last fill has ended.
	ended map[string]chan struct{}
}

// begin records that fills are under way, and returns the function to call when they have ended.
func (fs *PendingFills) begin(fills []backend.Fill) (end func()) {
	ended := make(chan struct{})
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.ended == nil {
		fs.ended = map[string]chan struct{}{}
	}
	for _, f := range fills {
		fs.ended[f.Key] = ended
	}
	fs.count.Add(int32(len(fills)))
	return func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		for _, f := range fills {
			if fs.ended[f.Key] == ended {
				delete(fs.ended, f.Key)
			}
		}
		fs.count.Add(int32(-len(fills)))
		close(ended)
	}
}

// Len returns the number of fills.
func (fs *PendingFills) Len() int { return int(fs.count.Load()) }

// Await returns once the fill of key, if there is one, has ended.
func (fs *PendingFills) Await(key []byte) {
	fs.mu.Lock()
	ended := fs.ended[string(key)]
	fs.mu.Unlock()
	if ended != nil {
		<-ended
	}
}

// AwaitAll returns once the fills that there are now have ended.
func (fs *PendingFills) AwaitAll() {
	fs.mu.Lock()
	all := slices.Collect(maps.Values(fs.ended))
	fs.mu.Unlock()
	for _, ended := range all {
		<-ended
	}
}

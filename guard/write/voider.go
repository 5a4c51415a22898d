// Package write deals with clients' writes of guarded keys. No load that a write has
// overtaken is cached, and a write that a client is told has succeeded reaches its
// row, or else a dead letter, and is never undone.
//
//	any write:      Voider.Void → the client's command runs in Redis
//	write: through: Writer.Write → lock the rows → delete the keys → commit
//	write: behind:  Writer.Write → the Backlog in Redis ⋯ drain → commit → acknowledge
package write

import (
	"context"
	"slices"
	"sync"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/failure"
	"levee/guard/queue"
)

// maxVoidCalls is the most callers whose changes are voided in one round trip.
const maxVoidCalls = 256

// A VoidRequest is a key that a client is about to write.
type VoidRequest struct {
	backend.KeyWrite
	DB int
	// BestEffort is set if a failure to void the key must not fail the write.
	BestEffort bool
}

// A Voider voids the leases of all clients' writes, merged into few round trips. Each
// server has its own lane, so that one which stalls holds up only the writes of its keys.
type Voider struct {
	ctx      context.Context // ends the lanes
	workers  *panics.Group
	cache    backend.Leaser
	maxCalls int

	mu    sync.Mutex // guards lanes
	lanes map[place]*queue.Queue[*voidCall]
}

// A place is where a key is.
type place struct{ shard, db int }

// A voidCall is one caller's changes in one place. Its err belongs to the lane until
// done is closed.
type voidCall struct {
	at      place
	changes []VoidRequest
	done    chan struct{}
	err     error
}

// NewVoider returns a Voider for which up to maxCalls callers can wait. Its lanes run in workers until ctx ends, and
// wait for Redis as long as the clients would.
func NewVoider(ctx context.Context, workers *panics.Group, cache backend.Leaser, maxCalls int) *Voider {
	return &Voider{ctx: ctx, workers: workers, cache: cache, maxCalls: maxCalls, lanes: map[place]*queue.Queue[*voidCall]{}}
}

// Void makes sure that no load under way can fill the keys, and forgets their cached
// absence. The writes must not be sent before it returns, or if it fails:
//
//	A: misses, takes the lease, reads the old row
//	B: commits the new row, deletes the key
//	A: stores the old row
func (v *Voider) Void(ctx context.Context, changes []VoidRequest) error {
	calls := v.splitByPlace(changes)
	for _, call := range calls {
		refused := v.laneTo(call.at).Push(call)
		if len(refused) > 0 {
			return failure.ErrOverloaded
		}
	}
	for _, call := range calls {
		select {
		case <-call.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if call.err != nil {
			return call.err
		}
	}
	return nil
}

func (v *Voider) splitByPlace(changes []VoidRequest) (calls []*voidCall) {
	for n, change := range changes {
		at := place{v.cache.ShardOf(change.Key), change.DB}
		i := slices.IndexFunc(calls, func(call *voidCall) bool { return call.at == at })
		if i < 0 {
			i, calls = len(calls), append(calls, &voidCall{at: at, done: make(chan struct{})})
		}
		if len(calls) == 1 {
			calls[0].changes = changes[: n+1 : n+1] // which is usual, and needs no copy
		} else {
			calls[i].changes = append(calls[i].changes, change)
		}
	}
	return calls
}

// laneTo returns the queue of a place, and starts its worker if it is new.
func (v *Voider) laneTo(at place) *queue.Queue[*voidCall] {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.lanes[at] == nil {
		lane := queue.New[*voidCall](v.maxCalls)
		v.lanes[at] = lane
		v.workers.Keep(v.ctx, func(ctx context.Context) {
			lane.Serve(ctx, func() int { return maxVoidCalls }, func(calls []*voidCall) { v.send(ctx, at.db, calls) })
		})
	}
	return v.lanes[at]
}

func (v *Voider) send(ctx context.Context, db int, calls []*voidCall) {
	n := 0
	for _, call := range calls {
		n += len(call.changes)
	}
	writes := make([]backend.KeyWrite, 0, n)
	for _, call := range calls {
		for _, change := range call.changes {
			writes = append(writes, change.KeyWrite)
		}
	}
	var failed []bool
	err := panics.AsError(func() (err error) {
		failed, err = v.cache.Void(ctx, db, writes)
		return err
	})
	next := 0
	for _, call := range calls {
		for _, change := range call.changes {
			if err != nil && (failed == nil || failed[next]) && !change.BestEffort {
				call.err = err
			}
			next++
		}
		close(call.done)
	}
}

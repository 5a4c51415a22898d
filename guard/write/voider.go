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

	"levee/backend"
	"levee/guard/failure"
	"levee/guard/queue"
)

// maxVoidCalls is the most callers whose changes are voided in one round trip.
const maxVoidCalls = 256

// A VoidCache holds the leases.
type VoidCache interface {
	// Void ends the lease and the cached absence of each key. With an error, it reports
	// which keys it may have failed for.
	Void(ctx context.Context, db int, writes []backend.KeyWrite) (failed []bool, err error)
}

// A Change is a key that a client is about to write.
type Change struct {
	backend.KeyWrite
	DB int
	// BestEffort is set if a failure to void the key must not fail the write.
	BestEffort bool
}

// A Voider voids the leases of all clients' writes, merged into few round trips.
type Voider struct {
	cache VoidCache
	calls *queue.Queue[*voidCall]
}

// A voidCall is one call of Void. Its err belongs to Run until done is closed.
type voidCall struct {
	changes []Change
	done    chan struct{}
	err     error
}

// NewVoider returns a Voider for which up to maxCalls callers can wait.
func NewVoider(cache VoidCache, maxCalls int) *Voider {
	return &Voider{cache: cache, calls: queue.New[*voidCall](maxCalls)}
}

// Void makes sure that no load under way can fill the keys, and forgets their cached
// absence. The writes must not be sent before it returns, or if it fails:
//
//	A: misses, takes the lease, reads the old row
//	B: commits the new row, deletes the key
//	A: stores the old row
func (v *Voider) Void(ctx context.Context, changes []Change) error {
	call := &voidCall{changes: changes, done: make(chan struct{})}
	refused := v.calls.Push(call)
	if len(refused) > 0 {
		return failure.ErrOverloaded
	}
	select {
	case <-call.done:
		return call.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Run returns once ctx has ended. It waits for Redis as long as the clients would.
func (v *Voider) Run(ctx context.Context) {
	for v.calls.Wait(ctx) {
		calls := v.calls.Take(maxVoidCalls)
		for db, batch := range batchByDB(calls) {
			v.send(ctx, db, batch)
		}
		for _, call := range calls {
			close(call.done)
		}
	}
}

// A voidBatch is the writes of one Redis database. Beside each is the call that fails
// with it, or nil.
type voidBatch struct {
	writes     []backend.KeyWrite
	dependants []*voidCall
}

func batchByDB(calls []*voidCall) map[int]voidBatch {
	batches := map[int]voidBatch{}
	for _, call := range calls {
		for _, change := range call.changes {
			dependant := call
			if change.BestEffort {
				dependant = nil
			}
			batch := batches[change.DB]
			batch.writes = append(batch.writes, change.KeyWrite)
			batch.dependants = append(batch.dependants, dependant)
			batches[change.DB] = batch
		}
	}
	return batches
}

func (v *Voider) send(ctx context.Context, db int, batch voidBatch) {
	failed, err := v.cache.Void(ctx, db, batch.writes)
	for i := range failed {
		if failed[i] && batch.dependants[i] != nil {
			batch.dependants[i].err = err
		}
	}
}

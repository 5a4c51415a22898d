package handler

import (
	"hash/maphash"
	"slices"

	"levee/wire/command"
)

// This file says what a command has to wait for, so that it gets what Redis would give it
// if it were sent after every earlier reply.

// MustPrecede reports whether the batch has to be finished before a later command is
// prepared. It is for the client's goroutine, which may call it until the batch is recycled.
//
//	GET k      misses, and is filled once the batch is back
//	EXISTS k   would say 0, if it were sent meanwhile
func (b *Batch) MustPrecede(spec *command.Spec, args [][]byte) bool {
	switch {
	case spec.Native && b.mayWrite:
		// The key's type decides how the command is run.
		return true
	case len(b.reads.hashes) == 0 || !spec.MaySeeAMiss():
		return false
	case spec.SeesAnyKey(args):
		return true
	}
	for i := range spec.Keys(args) {
		if b.reads.has(args[i]) {
			return true
		}
	}
	return false
}

// awaitFills waits for the fills that c could observe. A miss, on any connection, is answered before it is
// filled.
func (b *Batch) awaitFills(c *Call) {
	switch fills := b.services.Guard.Fills(); {
	case fills.Len() == 0 || !c.Spec.MaySeeAMiss():
	case c.Spec.SeesAnyKey(c.Args):
		fills.AwaitAll()
	default:
		for i := range c.Spec.Keys(c.Args) {
			fills.Await(c.Args[i])
		}
	}
}

// readKeys are the keys of a batch's reads that Levee may have to finish itself, outside any
// transaction. Two keys with one hash cost a needless wait.
type readKeys struct {
	hashes []uint64
	// index has hashes[:indexed]. It is built only when a key is looked for among many.
	index   map[uint64]struct{}
	indexed int
}

var keySeed = maphash.MakeSeed()

func (r *readKeys) add(key []byte) { r.hashes = append(r.hashes, maphash.Bytes(keySeed, key)) }

func (r *readKeys) has(key []byte) bool {
	const few = 32
	hash := maphash.Bytes(keySeed, key)
	if len(r.hashes) <= few {
		return slices.Contains(r.hashes, hash)
	}
	if r.index == nil {
		r.index = map[uint64]struct{}{}
	}
	for ; r.indexed < len(r.hashes); r.indexed++ {
		r.index[r.hashes[r.indexed]] = struct{}{}
	}
	_, found := r.index[hash]
	return found
}

package handler

import (
	"crypto/rand"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"levee/guard"
	"levee/wire/command"
)

// readRuns numbers a client's runs. A run is one command, or several reads of one key in a row. Replies leave in
// order and threads may share the connection, so a miss waits for another client's SET only until its run ends.
type readRuns struct {
	// key is the hash of the last command's key if that was a read of one key, and otherwise 0. It belongs to the
	// client's goroutine.
	key     uint64
	current atomic.Uint64
	// isWatched is set while ended is not nil.
	isWatched atomic.Bool

	mu         sync.Mutex // guards the rest
	ended      chan struct{}
	connection string
}

// NoteCommand is called for each command, before it waits for anything.
func (c *Client) NoteCommand(spec *command.Spec, args [][]byte) {
	r, key := &c.runs, uint64(0)
	if spec.Read != nil && len(args) > 1 && len(spec.Read.Keys(args)) == 1 {
		key = maphash.Bytes(keySeed, args[1]) | 1
	}
	if key != 0 && key == r.key {
		return
	}
	r.key = key
	r.current.Add(1)
	if !r.isWatched.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.ended)
	r.ended = nil
	r.isWatched.Store(false)
}

// reader returns the client as the reader of a run, and whether that run is still its last.
func (r *readRuns) reader(run uint64) (_ guard.MissReader, isLast bool) {
	connection := r.connectionID()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended == nil {
		r.ended = make(chan struct{})
		r.isWatched.Store(true)
	}
	return guard.MissReader{Connection: connection, Interrupted: r.ended}, r.current.Load() == run
}

// connectionID tells the client from those of all instances.
func (r *readRuns) connectionID() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.connection == "" {
		r.connection = rand.Text()[:10]
	}
	return r.connection
}

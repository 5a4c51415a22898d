package cache

import (
	"context"
	"crypto/rand"

	"levee/backend"
)

// A writer gives writes their origins. It counts in this process's memory, so
// no restart of Redis, and no change of its clock, makes it use a number twice.
//
// One caller has it at a time, so its acknowledged writes are queued in the order
// of their numbers. A call that got no answer may still be run after a later one.
// The database may then skip its writes, but no client was told OK.
type writer struct{ last backend.Origin }

func (w *writer) next() backend.Origin {
	w.last.Number++
	return w.last
}

// writers is a pool of the writers that are not in use.
type writers chan *writer

func newWriters(n int) writers {
	free := make(writers, n)
	for range n {
		free.put(&writer{backend.Origin{Writer: rand.Text()}})
	}
	return free
}

func (free writers) take(ctx context.Context) (*writer, error) {
	select {
	case w := <-free:
		return w, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (free writers) put(w *writer) { free <- w }

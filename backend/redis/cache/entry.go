package cache

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
)

// readOrder falls back on the millisecond in the entry's ID.
func readOrder(id, field string) backend.Order {
	if n, err := strconv.ParseInt(field, 10, 64); err == nil {
		return backend.Order{Earliest: n, Latest: n}
	}
	text, _, _ := strings.Cut(id, "-")
	ms, _ := strconv.ParseInt(text, 10, 64)
	return backend.Order{Earliest: ms * 1000, Latest: ms*1000 + 999}
}

// splitEntry takes an entry as a script returns it.
func splitEntry(raw any) (id string, fields map[string]any) {
	entry, fields := raw.([]any), map[string]any{}
	for pair := range slices.Chunk(entry[1].([]any), 2) {
		fields[pair[0].(string)] = pair[1]
	}
	return entry[0].(string), fields
}

// readEntry makes an entry without an origin the one write of a writer of its own.
func readEntry(id string, fields map[string]any) backend.Entry { return readFields(id, fields, 1) }

// readLetter gives a letter without an origin one that is not backend.Letter.Tracked.
func readLetter(id string, fields map[string]any) backend.Entry { return readFields(id, fields, 0) }

func readFields(id string, fields map[string]any, defaultNumber uint64) backend.Entry {
	field := func(name string) string {
		text, _ := fields[name].(string)
		return text
	}
	e := backend.Entry{
		ID: id, Version: field("v"), Key: field("key"), Value: field("value"), Reason: field("reason"),
		Origin: readOrigin(field("origin")), Retries: readOrigin(field("retries")), Order: readOrder(id, field("order")),
	}
	if e.Origin == (backend.Origin{}) {
		digest := sha256.Sum256(fmt.Appendf(nil, "%s %d %s %s", id, len(e.Key), e.Key, e.Value))
		e.Origin = backend.Origin{Writer: fmt.Sprintf("%x", digest[:16]), Number: defaultNumber}
	}
	return e
}

// readOrigin returns zero for anything but an origin.
func readOrigin(text string) backend.Origin {
	writer, digits, _ := strings.Cut(text, "-")
	number, err := strconv.ParseUint(digits, 10, 64)
	if err != nil {
		return backend.Origin{}
	}
	return backend.Origin{Writer: writer, Number: number}
}

// A writer gives writes their origins. It counts in this process's memory, so
// nothing that befalls Redis or its clock makes it use a number twice.
//
// One caller has it at a time, so its acknowledged writes are queued in the order
// of their numbers. A call that got no answer may still be run after a later one.
// The database may then skip its writes, but no client was told OK.
type writer struct{ last backend.Origin }

func (w *writer) next() backend.Origin {
	w.last.Number++
	return w.last
}

// writers holds those that are free.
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

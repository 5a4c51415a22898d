package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
)

// Each writer gives a note so many versions, and then leaves it for good. So no later
// write hides one that was lost.
const noteWriters, versionsPerNote = 2, 4

// A noteWriter writes rows by SET. It belongs to its goroutine during a round.
type noteWriter struct {
	version int
	// acknowledged has each note's last such version. An unanswered one may land at any time.
	acknowledged map[int]int
	unanswered   map[int][]int
}

func (tr *traffic) writeNote(random *rand.Rand, writer int) {
	w := &tr.notes[writer]
	if w.acknowledged == nil {
		w.acknowledged, w.unanswered = map[int]int{}, map[int][]int{}
	}
	w.version++
	id := w.version/versionsPerNote*noteWriters + writer
	if tr.client(random).Set(context.Background(), fmt.Sprint("note:", id), w.version, 0).Err() == nil {
		w.acknowledged[id] = w.version
	} else {
		w.unanswered[id] = append(w.unanswered[id], w.version)
	}
}

// checkNotes follows a round. It returns the number of notes that have been acknowledged.
func (tr *traffic) checkNotes() (notes int) {
	tr.await("the backlog has drained", func() bool { return tr.tell(tr.redis, "XLEN", "levee:behind:note") == "0" })
	rows, err := tr.db.admin().Query("SELECT id, version FROM note")
	tr.must(err)
	defer rows.Close()
	stored := map[int]int{}
	for rows.Next() {
		var id, version int
		tr.must(rows.Scan(&id, &version))
		stored[id] = version
	}
	tr.must(rows.Err())

	for _, w := range tr.notes {
		for id, version := range w.acknowledged {
			if stored[id] != version && !slices.Contains(w.unanswered[id], stored[id]) {
				tr.t.Errorf("note %d has version %d, but %d was the last to be acknowledged", id, stored[id], version)
			}
		}
		notes += len(w.acknowledged)
	}
	return notes
}

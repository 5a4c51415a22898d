package soak

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/anishathalye/porcupine"
)

const strongRows, strongReaders = 2, 3

// register is the model of a strong rule's row: each read returns the last write.
func register() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return 0 },
		Step: func(state, input, _ any) (bool, any) {
			switch e := input.(event); e.kind {
			case write:
				return true, e.version
			case read:
				return e.version == state.(int), state
			default:
				return true, state
			}
		},
	}
}

// A strongRow belongs to its writer.
type strongRow struct{ writes, version int }

func strongName(id int) string { return fmt.Sprint("strong:", id) }

// updateStrongly changes or deletes a row, and tells Levee nothing. Some changes are hard to follow.
func (tr *traffic) updateStrongly(random *rand.Rand, id int) {
	row := &tr.strongRows[id]
	row.writes++
	row.version = row.writes
	statement := fmt.Sprintf(tr.sql.upsert, "account", id, row.version)
	switch random.IntN(40) {
	case 0, 1, 2, 3:
		row.version, statement = 0, fmt.Sprint("DELETE FROM account WHERE id = ", id)
	case 4:
		statement = fmt.Sprintf(tr.sql.awkwardly, statement)
	}
	tr.write(tr.strong, event{strongName(id), write, row.version}, func() error {
		tr.statements.Add(3)
		_, err := tr.db.admin().Exec(statement)
		return err
	})
	tr.readStrongly(random, id)
}

func (tr *traffic) readStrongly(random *rand.Rand, id int) {
	since := time.Now()
	if version, answered := tr.ask(random, "strong:", id); answered {
		tr.strong.add(since, event{strongName(id), read, version})
	}
}

// strongHits counts those of the instances that are running.
func (tr *traffic) strongHits() (hits int) {
	for _, p := range tr.slots {
		hits += tr.metric(p, `levee_reads_total{outcome="hit",rule="strong"}`) + tr.metric(p, `levee_reads_total{outcome="local",rule="strong"}`)
	}
	return hits
}

package sqlwrite

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"levee/backend"
	"levee/backend/sqlsource"
)

// A rowState is the state in which a rejected write left its row. The write is retried only
// on a row that is still in that state, whoever else writes the table:
//
//	Levee:        rejects SET k old, which becomes a dead letter
//	application:  updates the row
//	operator:     retries the letter, and the update is undone
type rowState struct {
	ID     [][]byte `json:"id"`
	Digest string   `json:"digest"`
}

// digestRows returns a digest of each row's value, or of its absence.
func (t progressTable) digestRows(ctx context.Context, ids []backend.ID, lock string) ([]string, error) {
	rows, err := t.ReadRows(ctx, t.session, ids, lock)
	return sqlsource.Map(rows, func(row backend.Row) string { return digest(fmt.Appendf(nil, "%t %s", row.Found, row.Value)) }), err
}

// addRowStates adds to records the present state of the rows of rejected writes.
func (t progressTable) addRowStates(ctx context.Context, rejected map[string]backend.ID, records map[string]string) error {
	keys := slices.Collect(maps.Keys(rejected))
	ids := sqlsource.Map(keys, func(key string) backend.ID { return rejected[key] })
	digests, err := t.digestRows(ctx, ids, "")
	for i, digest := range digests {
		state := rowState{sqlsource.Map(ids[i], func(part string) []byte { return []byte(part) }), digest}
		text, _ := json.Marshal(state) // it has only bytes and text
		records[t.rowRecord(keys[i])] = string(text)
	}
	return err
}

// changedRows marks the keys whose rows are no longer in their recorded state.
func (t progressTable) changedRows(ctx context.Context, keys []string, lock string) (map[string]bool, error) {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	records, err := t.get(ctx, sqlsource.Map(keys, t.rowRecord))
	if err != nil {
		return nil, err
	}
	var recorded, before []string
	var ids []backend.ID
	changed := map[string]bool{}
	for _, key := range keys {
		record, found := records[t.rowRecord(key)]
		var state rowState
		switch {
		case !found:
		case json.Unmarshal([]byte(record), &state) != nil || len(state.ID) != len(t.Keys):
			changed[key] = true
		default:
			recorded, before = append(recorded, key), append(before, state.Digest)
			ids = append(ids, sqlsource.Map(state.ID, func(part []byte) string { return string(part) }))
		}
	}
	now, err := t.digestRows(ctx, ids, lock)
	for i, digest := range now {
		changed[recorded[i]] = digest != before[i]
	}
	return changed, err
}

// isLast reports whether a key's record shows no write after letter. An untracked letter
// needs no record, because no write is processed until such letters have been tracked.
func isLast(letter backend.Letter, keyRecord string) bool {
	return keyRecord == letter.Origin.String() || keyRecord == "" && !letter.Tracked()
}

func (q *Queue) Track(ctx context.Context, budget backend.Budget, letters []backend.Letter) error {
	return q.src.WithPlan(ctx, budget, "track the dead letters of", func(s *sqlsource.Session, p *sqlsource.Plan) error {
		t, records := progressTable{p, s}, map[string]string{}
		for _, letter := range letters {
			records[t.keyRecord(letter.Key)] = letter.Origin.String()
		}
		return t.put(ctx, records, ReplaceUntracked)
	})
}

func (q *Queue) Retryable(ctx context.Context, budget backend.Budget, letters []backend.Letter) (retryable []bool, err error) {
	keys := sqlsource.Map(letters, func(letter backend.Letter) string { return letter.Key })
	err = q.src.WithPlan(ctx, budget, "look for later writes to", func(s *sqlsource.Session, p *sqlsource.Plan) error {
		t := progressTable{p, s}
		records, err := t.get(ctx, sqlsource.Map(keys, t.keyRecord))
		if err != nil {
			return err
		}
		changedRows, err := t.changedRows(ctx, keys, "")
		if err != nil {
			return err
		}
		retryable = sqlsource.Map(letters, func(l backend.Letter) bool { return isLast(l, records[t.keyRecord(l.Key)]) && !changedRows[l.Key] })
		return nil
	})
	return retryable, err
}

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

// digestRows returns a digest of each key's value, or of its absence.
func (pr *progress) digestRows(ctx context.Context, ids map[string]backend.ID, lock string) (map[string]string, error) {
	keys, digests := slices.Sorted(maps.Keys(ids)), map[string]string{}
	rows, err := pr.ReadRows(ctx, pr.session, sqlsource.Map(keys, func(key string) backend.ID { return ids[key] }), lock)
	for i, row := range rows {
		digests[keys[i]] = digest(fmt.Appendf(nil, "%t %s", row.Found, row.Value))
	}
	return digests, err
}

// noteRowStates records the present state of the rows of rejected writes.
func (pr *progress) noteRowStates(ctx context.Context, rejected map[string]backend.ID) error {
	digests, err := pr.digestRows(ctx, rejected, "")
	for key, digest := range digests {
		state := rowState{sqlsource.Map(rejected[key], func(part string) []byte { return []byte(part) }), digest}
		text, _ := json.Marshal(state) // it has only bytes and text
		pr.changed[pr.rowRecord(key)] = string(text)
	}
	return err
}

// changedRows marks the keys whose rows are no longer in their recorded state.
func (pr *progress) changedRows(ctx context.Context, keys []string, lock string) (map[string]bool, error) {
	if err := pr.read(ctx, sqlsource.Map(keys, pr.rowRecord)); err != nil {
		return nil, err
	}
	changed, ids, before := map[string]bool{}, map[string]backend.ID{}, map[string]string{}
	for _, key := range keys {
		record, found := pr.found[pr.rowRecord(key)]
		var state rowState
		switch {
		case !found:
		case json.Unmarshal([]byte(record), &state) != nil || len(state.ID) != len(pr.Keys):
			changed[key] = true
		default:
			ids[key], before[key] = sqlsource.Map(state.ID, func(part []byte) string { return string(part) }), state.Digest
		}
	}
	now, err := pr.digestRows(ctx, ids, lock)
	for key, digest := range now {
		changed[key] = digest != before[key]
	}
	return changed, err
}

// isLast reports whether a key's record shows no write after letter. An untracked letter
// needs no record, because no write is processed until such letters have been tracked.
func (pr *progress) isLast(letter backend.DeadLetter) bool {
	last := pr.found[pr.keyRecord(letter.Key)]
	return last == letter.Origin.String() || last == "" && !letter.Tracked()
}

func (w *Writer) Track(ctx context.Context, budget backend.Budget, letters []backend.DeadLetter) error {
	return w.src.WithPlan(ctx, budget, "track the dead letters of", func(s *sqlsource.Session, p *sqlsource.Plan) error {
		pr := newProgress(s, p)
		for _, letter := range letters {
			pr.changed[pr.keyRecord(letter.Key)] = letter.Origin.String()
		}
		return pr.write(ctx, ReplaceUntracked)
	})
}

func (w *Writer) Retryable(ctx context.Context, budget backend.Budget, letters []backend.DeadLetter) (retryable []bool, err error) {
	keys := sqlsource.Map(letters, func(letter backend.DeadLetter) string { return letter.Key })
	err = w.src.WithPlan(ctx, budget, "look for later writes to", func(s *sqlsource.Session, p *sqlsource.Plan) error {
		pr := newProgress(s, p)
		if err := pr.read(ctx, sqlsource.Map(keys, pr.keyRecord)); err != nil {
			return err
		}
		changed, err := pr.changedRows(ctx, keys, "")
		retryable = sqlsource.Map(letters, func(letter backend.DeadLetter) bool { return err == nil && pr.isLast(letter) && !changed[letter.Key] })
		return err
	})
	return retryable, err
}

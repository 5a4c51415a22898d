package soak

import (
	"context"
	"database/sql"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// awaitLevee returns true once all that has been committed has reached Levee: its saved position has passed the end
// of the log, and the urgent sweeps that were owed then have ended. It returns false if ctx ends first.
func (tr *traffic) awaitLevee(ctx context.Context) bool {
	var isReached func(json.RawMessage) bool
	var endOf *sql.DB
	var then sweepRecord
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		tr.failover.RLock()
		db := tr.db.admin()
		tr.failover.RUnlock()
		if db != endOf {
			var err error
			tr.statements.Add(3)
			isReached, err = tr.db.endOfLog(db)
			if err != nil {
				continue
			}
			endOf, then = db, sweepRecord{}
		}
		record := tr.slots[rand.IntN(instances)].clients[0].Load().HGetAll(ctx, "levee:rules").Val()
		now, isKnown := readSweeps(record)
		if !isKnown || !hasCheckpointAt(record, isReached) {
			continue
		}
		if now.id != then.id {
			then = now
		}
		if !slices.ContainsFunc(clientRules(), func(rule string) bool { return now.swept[rule] < then.urgent[rule] }) {
			return true
		}
	}
	return false
}

func hasCheckpointAt(record map[string]string, isReached func(json.RawMessage) bool) bool {
	for field, text := range record {
		var saved struct{ Position json.RawMessage }
		if strings.HasPrefix(field, "checkpoint:") && json.Unmarshal([]byte(text), &saved) == nil && isReached(saved.Position) {
			return true
		}
	}
	return false
}

// A sweepRecord has, for each rule that the application fills, the numbers of its last urgent request for a sweep, and of
// the last request that a sweep has satisfied. If Redis loses the record, the numbers start again under another id.
type sweepRecord struct {
	id            string
	urgent, swept map[string]float64
}

// readSweeps reads the field that beat.lua describes.
func readSweeps(record map[string]string) (r sweepRecord, isKnown bool) {
	var rules map[string]map[string]any
	if json.Unmarshal([]byte(record["records"]), &rules) != nil {
		return r, false
	}
	r = sweepRecord{record["id"], map[string]float64{}, map[string]float64{}}
	for _, rule := range clientRules() {
		if r.urgent[rule], isKnown = rules[rule]["urgent"].(float64); !isKnown {
			return r, false
		}
		for field, value := range rules[rule] {
			if strings.HasPrefix(field, "swept:") {
				r.swept[rule], _ = value.(float64)
			}
		}
	}
	return r, true
}

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"levee/test/testserver"
)

// A logPosition is a place in one server's binlog. Levee follows the server_id with more of the server's identity.
type logPosition struct {
	Server, File string
	Offset       uint64
}

func (p logPosition) hasReached(end logPosition) bool {
	return strings.HasPrefix(p.Server, end.Server+"/") && (p.File > end.File || (p.File == end.File && p.Offset >= end.Offset))
}

// awaitLevee returns true once all that has been committed has reached Levee: its saved position has passed the end
// of the log, and the urgent sweeps that were owed then have ended. It returns false if ctx ends first.
func (tr *traffic) awaitLevee(ctx context.Context) bool {
	var end logPosition
	var endOf *testserver.Database
	var then sweepRecord
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		tr.failover.RLock()
		db := tr.db
		tr.failover.RUnlock()
		if db != endOf {
			var err error
			end, err = tr.endOfLog(db)
			if err != nil {
				continue
			}
			endOf, then = db, sweepRecord{}
		}
		record := tr.slots[rand.IntN(instances)].clients[0].Load().HGetAll(ctx, "levee:rules").Val()
		now, isKnown := readSweeps(record)
		if !isKnown || !hasCheckpointAt(record, end) {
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

func (tr *traffic) endOfLog(db *testserver.Database) (end logPosition, err error) {
	tr.statements.Add(3)
	if err := db.Admin.QueryRow("SELECT @@server_id").Scan(&end.Server); err != nil {
		return end, err
	}
	// MariaDB knows only the first, and MySQL 8.4 only the second.
	for _, statement := range []string{"SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"} {
		end.File, end.Offset, err = readLogStatus(db, statement)
		if err == nil {
			break
		}
	}
	return end, err
}

func readLogStatus(db *testserver.Database, statement string) (file string, offset uint64, err error) {
	rows, err := db.Admin.Query(statement)
	if err != nil {
		return "", 0, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil || !rows.Next() {
		return "", 0, fmt.Errorf("%s has no row: %w", statement, errors.Join(err, rows.Err()))
	}
	places := []any{&file, &offset}
	for range columns[len(places):] {
		places = append(places, new([]byte))
	}
	err = rows.Scan(places...)
	return file, offset, err
}

func hasCheckpointAt(record map[string]string, end logPosition) bool {
	for field, text := range record {
		var saved struct{ Position logPosition }
		if strings.HasPrefix(field, "checkpoint:") && json.Unmarshal([]byte(text), &saved) == nil && saved.Position.hasReached(end) {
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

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
// of the log, and no rule that the application fills is owed a sweep. It returns false if ctx ends first.
func (tr *traffic) awaitLevee(ctx context.Context) bool {
	var end logPosition
	var endOf *testserver.Database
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
			endOf = db
		}
		record := tr.slots[rand.IntN(instances)].clients[0].Load().HGetAll(ctx, "levee:rules").Val()
		if hasCheckpointAt(record, end) && isSwept(record) {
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

// isSwept reads the field that beat.lua describes.
func isSwept(record map[string]string) bool {
	var sweeps map[string]map[string]any
	if json.Unmarshal([]byte(record["records"]), &sweeps) != nil {
		return false
	}
	return !slices.ContainsFunc(clientRules(), func(rule string) bool {
		var swept float64
		for field, value := range sweeps[rule] {
			if strings.HasPrefix(field, "swept:") {
				swept, _ = value.(float64)
			}
		}
		asked, isKnown := sweeps[rule]["asked"].(float64)
		return !isKnown || swept < asked
	})
}

package wal

import (
	"encoding/json"
	"fmt"
	"log/slog"

	"github.com/jackc/pglogrepl"

	"levee/backend"
)

// A Position is a place in the WAL, during one run of one server. Its JSON is saved in Redis,
// where other releases of Levee read it too, so the JSON must not change.
type Position struct {
	Server string        `json:"server"`
	LSN    pglogrepl.LSN `json:"lsn"`
}

// ParsePosition reads the JSON of a Position.
func ParsePosition(text []byte) (Position, error) {
	var p Position
	if err := json.Unmarshal(text, &p); err != nil {
		return Position{}, fmt.Errorf("read a position in the WAL: %w", err)
	}
	return p, nil
}

// SameLog implements backend.Position.
func (p Position) SameLog(other backend.Position) bool {
	q, ok := other.(Position)
	return ok && p.Server == q.Server
}

// Before implements backend.Position.
func (p Position) Before(other backend.Position) bool {
	q, _ := other.(Position)
	return p.LSN < q.LSN
}

// Attrs implements backend.Position.
func (p Position) Attrs() []slog.Attr { return []slog.Attr{slog.String("lsn", p.LSN.String())} }

// EndOfRecords takes the place where the next record will go, and returns where the last one ends. The two
// differ by a page's header if that page is still empty, and a stream would never get past that.
func EndOfRecords(insert pglogrepl.LSN) pglogrepl.LSN {
	const page, header = 8 << 10, 24
	const smallestSegment, segmentHeader = 1 << 20, 40
	switch {
	case insert%page == header:
		return insert - header
	case insert%smallestSegment == segmentHeader:
		return insert - segmentHeader
	}
	return insert
}

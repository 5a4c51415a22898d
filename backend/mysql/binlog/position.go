package binlog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"

	"levee/backend"
)

// A Position is a place in one server's binlog. Its JSON is saved in Redis, where
// other releases of Levee read it too, so that must not change.
type Position struct {
	Server string `json:"server"`
	File   string `json:"file"`
	// Created tells the file from an earlier one of its name. It may be zero.
	Created uint32 `json:"created"`
	Offset  uint32 `json:"offset"`
}

// ParsePosition reads the JSON of a Position.
func ParsePosition(text []byte) (Position, error) {
	var p Position
	if err := json.Unmarshal(text, &p); err != nil {
		return Position{}, fmt.Errorf("read a binlog position: %w", err)
	}
	return p, nil
}

// SameLog implements backend.Position.
func (p Position) SameLog(other backend.Position) bool {
	q, ok := other.(Position)
	return ok && p.Server == q.Server
}

// Before implements backend.Position. A file's number outgrows its leading zeros, so
// the longer name is the later.
func (p Position) Before(other backend.Position) bool {
	q, _ := other.(Position)
	return cmp.Or(cmp.Compare(len(p.File), len(q.File)), cmp.Compare(p.File, q.File), cmp.Compare(p.Offset, q.Offset)) < 0
}

// Attrs implements backend.Position.
func (p Position) Attrs() []slog.Attr {
	return []slog.Attr{slog.String("file", p.File), slog.Uint64("position", uint64(p.Offset))}
}

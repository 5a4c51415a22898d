package binlog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"

	"levee/backend"
)

// A Position is a place in one server's binlog. Its JSON is saved in Redis, where
// other releases of Levee read it too, so the JSON must not change.
type Position struct {
	Server string `json:"server"`
	File   string `json:"file"`
	// Created tells the file apart from an earlier file of the same name. It may be zero.
	Created uint32 `json:"created"`
	Offset  uint64 `json:"offset"`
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

// Before implements backend.Position. A file's number can outgrow its leading zeros, so
// a longer name means a later file.
func (p Position) Before(other backend.Position) bool {
	q, _ := other.(Position)
	return cmp.Or(cmp.Compare(len(p.File), len(q.File)), cmp.Compare(p.File, q.File), cmp.Compare(p.Offset, q.Offset)) < 0
}

// Attrs implements backend.Position.
func (p Position) Attrs() []slog.Attr {
	return []slog.Attr{slog.String("file", p.File), slog.Uint64("position", p.Offset)}
}

// canStartStream is false past 4 GiB, because a request for the log has a 32-bit offset. The
// server starts a new file as soon as the large transaction is written.
func (p Position) canStartStream() bool { return p.Offset <= math.MaxUint32 }

package sqlsource

import (
	"database/sql/driver"
	"errors"
	"io"
	"strconv"

	"levee/backend"
	"levee/backend/value"
)

// A Result is the rows of one statement.
type Result struct {
	Columns []value.Column
	// Observe, unless it is nil, sees each row before it is visited.
	Observe func(row []driver.Value)

	rows     driver.Rows
	maxBytes int
}

func (s *Session) newResult(rows driver.Rows) Result {
	return Result{Columns: s.db.driver.ColumnsOf(rows), rows: rows, maxBytes: s.maxBytes}
}

// Each visits the rows. A row is valid only during its visit.
func (r Result) Each(visit func(row []driver.Value)) error {
	row := make([]driver.Value, len(r.Columns))
	for size := 0; r.maxBytes == 0 || size <= r.maxBytes; {
		if err := r.rows.Next(row); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size += bytesIn(row)
		if r.Observe != nil {
			r.Observe(row)
		}
		visit(row)
	}
	return backend.ErrBulky
}

// bytesIn estimates what a row adds to a value.
func bytesIn(row []driver.Value) (size int) {
	const perValue = 8
	for _, v := range row {
		text, _ := v.([]byte)
		size += perValue + len(text)
	}
	return size
}

// A Record is a row as text, by column name. NULL is the empty string.
type Record map[string]string

// Number returns 0 for a column that is missing or holds no integer.
func (r Record) Number(name string) int {
	n, _ := strconv.Atoi(r[name])
	return n
}

// EachRecord is Each for a caller that wants text.
func (r Result) EachRecord(visit func(Record)) error {
	return r.Each(func(row []driver.Value) {
		rec := Record{}
		for i, column := range r.Columns {
			rec[column.Name] = string(appendText(nil, row[i]))
			if column.Type == value.Number {
				rec[column.Name] = string(value.AppendNumber(nil, row[i])) // without ZEROFILL
			}
		}
		visit(rec)
	})
}

// IsOn reads a server's setting, which is a number on some servers and a word on others.
func IsOn(setting driver.Value) bool {
	switch setting := setting.(type) {
	case int64:
		return setting != 0
	case []byte:
		return IsOn(string(setting))
	case string:
		return setting != "0" && setting != "OFF"
	}
	return true
}

package mysql

import (
	"database/sql/driver"
	"errors"
	"io"

	"levee/backend/value"
)

// maxDecimals is the most that a column can have. A result has more to say that they are not fixed.
const maxDecimals = 30

// A result is the rows of one statement.
type result struct {
	columns []value.Column
	rows    driver.Rows
	// observers see each row before its visit.
	observers []func(row []driver.Value)
}

func newResult(rows driver.Rows) result {
	names, types := rows.Columns(), rows.(driver.RowsColumnTypeDatabaseTypeName)
	columns := make([]value.Column, len(names))
	for i, name := range names {
		typeName := types.ColumnTypeDatabaseTypeName(i)
		_, decimals, _ := rows.(driver.RowsColumnTypePrecisionScale).ColumnTypePrecisionScale(i)
		columns[i] = columnOf(name, typeName)
		columns[i].IsRounded = typeName == "FLOAT" || (typeName == "DOUBLE" && decimals <= maxDecimals)
	}
	return result{columns: columns, rows: rows}
}

func (r result) observedBy(observe func(row []driver.Value)) result {
	r.observers = append(r.observers, observe)
	return r
}

// each visits the rows. A row is valid only during its visit.
func (r result) each(visit func(row []driver.Value)) error {
	row := make([]driver.Value, len(r.columns))
	for {
		if err := r.rows.Next(row); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, observe := range r.observers {
			observe(row)
		}
		visit(row)
	}
}

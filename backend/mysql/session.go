package mysql

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"

	"levee/backend"
	"levee/backend/value"
)

// maxPrepared bounds one connection's share of max_prepared_stmt_count.
const maxPrepared = 96

// driverConn is what the driver's connections can do.
type driverConn interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.SessionResetter
	driver.Validator
}

// A session is a connection and its prepared statements. database/sql only
// pools them: statements go straight to the driver, so that none is retried
// behind the budget's back and no row is copied.
type session struct {
	driverConn
	prepared map[string]driver.Stmt
	// budget belongs to the call that holds the session.
	budget backend.Budget
	// ready is set while the session has the settings of DB.setup.
	ready bool
	// identity is nil until it is needed.
	identity *identity
}

// IsValid keeps a session with any other settings out of the pool.
func (s *session) IsValid() bool { return s.ready && s.driverConn.IsValid() }

type connector struct{ driver.Connector }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &session{driverConn: conn.(driverConn), prepared: map[string]driver.Stmt{}}, nil
}

func (s *session) exec(ctx context.Context, statement string) error {
	if err := s.budget.Spend(ctx); err != nil {
		return err
	}
	_, err := s.ExecContext(ctx, statement, nil)
	return err
}

// prepare costs no budget, because the server does not count it as a question.
func (s *session) prepare(ctx context.Context, statement string) (driver.Stmt, error) {
	if stmt, ok := s.prepared[statement]; ok {
		return stmt, nil
	}
	if len(s.prepared) == maxPrepared {
		for victim := range s.prepared {
			s.forget(victim)
			break
		}
	}
	stmt, err := s.PrepareContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	s.prepared[statement] = stmt
	return stmt, nil
}

func (s *session) forget(statement string) {
	_ = s.prepared[statement].Close() // a broken connection fails its next statement too
	delete(s.prepared, statement)
}

// A result is the rows of one statement.
type result struct {
	columns []value.Column
	rows    driver.Rows
}

// query runs a statement in the binary protocol and hands its result to read.
func (s *session) query(ctx context.Context, statement string, args []driver.Value, read func(result) error) error {
	if err := s.budget.Spend(ctx); err != nil {
		return err
	}
	stmt, err := s.prepare(ctx, statement)
	if err != nil {
		return err
	}
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	rows, err := stmt.(driver.StmtQueryContext).QueryContext(ctx, named)
	if err == nil {
		names, types := rows.Columns(), rows.(driver.RowsColumnTypeDatabaseTypeName)
		columns := make([]value.Column, len(names))
		for i, name := range names {
			columns[i] = value.Column{Name: name, Type: typeOf(types.ColumnTypeDatabaseTypeName(i))}
		}
		err = read(result{columns, rows})
		closeErr := rows.Close()
		if err == nil {
			err = closeErr
		}
	}
	if err != nil && !isLocked(err) {
		s.forget(statement)
	}
	return err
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
		visit(row)
	}
}

// A record is a row as text, by column name. NULL is the empty string.
type record map[string]string

// records runs a statement that is rare and has a small result.
func (s *session) records(ctx context.Context, statement string, args ...driver.Value) ([]record, error) {
	var records []record
	err := s.query(ctx, statement, args, func(r result) error {
		return r.each(func(row []driver.Value) {
			rec := record{}
			for i, column := range r.columns {
				if text, ok := row[i].([]byte); ok && column.Type != value.Number {
					rec[column.Name] = string(text)
				} else {
					rec[column.Name] = string(value.AppendNumber(nil, row[i]))
				}
			}
			records = append(records, rec)
		})
	})
	return records, err
}

// record is records for a statement that returns one row.
func (s *session) record(ctx context.Context, statement string, args ...driver.Value) (record, error) {
	records, err := s.records(ctx, statement, args...)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	return records[0], nil
}

package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"levee/backend/sqlsource"
	"levee/backend/value"
)

// preambleFor returns the settings of one transaction. None is the session's, so a pooler
// may give each transaction another connection.
//
// Without row_security, a policy would make rows seem absent. With it off, it is an error. Compiling
// takes longer than any statement of Levee's, but the planner would choose it for some on the catalog.
func preambleFor(timeout time.Duration) string {
	ms := max(1, timeout.Milliseconds())
	return fmt.Sprintf("SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY; SET LOCAL row_security = off; SET LOCAL extra_float_digits = 1;"+
		" SET LOCAL jit = off; SET LOCAL bytea_output = hex; SET LOCAL statement_timeout = %d; SET LOCAL lock_timeout = %d; ", ms, max(1, min(ms/2, 1000)))
}

// A conn is an sqlsource.Conn. It sends each text as one message of the simple protocol, which the server runs as
// one transaction.
type conn struct {
	*pgconn.PgConn
	db *DB
}

func (c conn) IsValid() bool { return !c.IsClosed() }

func (c conn) Close() error { return hangUp(c.PgConn) }

func hangUp(c *pgconn.PgConn) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return c.Close(ctx)
}

func (c conn) QueryContext(ctx context.Context, sql string, args []driver.NamedValue) (driver.Rows, error) {
	if len(args) > 0 {
		sql = inline(sqlsource.SQL(sql, sqlsource.Map(args, func(arg driver.NamedValue) driver.Value { return arg.Value })...))
	}
	const idle = 'I'
	if c.TxStatus() == idle {
		sql = c.db.preamble + sql
	}
	r := &rows{conn: c, results: c.Exec(ctx, sql)}
	if err := r.NextResultSet(); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return r, nil
}

// rows are the results of one text. They skip the statements that have none.
type rows struct {
	conn    conn
	results *pgconn.MultiResultReader
	// current is nil after the last result.
	current *pgconn.ResultReader
	columns []value.Column
	types   []resultType
}

func (r *rows) Columns() []string {
	return sqlsource.Map(r.columns, func(c value.Column) string { return c.Name })
}

func (r *rows) HasNextResultSet() bool { return r.current != nil }

func (r *rows) NextResultSet() error {
	r.current, r.columns, r.types = nil, nil, nil
	for r.current == nil && r.results.NextResult() {
		for _, field := range r.results.ResultReader().FieldDescriptions() {
			t := r.conn.db.resultType(field.DataTypeOID)
			t.column.Name = field.Name
			r.current, r.columns, r.types = r.results.ResultReader(), append(r.columns, t.column), append(r.types, t)
		}
	}
	if r.current != nil {
		return nil
	}
	return endOr(r.results.Close())
}

// endOr returns io.EOF if there is no error. It keeps a lost connection from passing for the end of the rows.
func endOr(err error) error {
	switch {
	case err == nil:
		return io.EOF
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	}
	return err
}

// Next gives io.EOF only once the server has said that the statement is complete.
func (r *rows) Next(row []driver.Value) error {
	if r.current == nil {
		return io.EOF
	}
	if !r.current.NextRow() {
		_, err := r.current.Close()
		return endOr(err)
	}
	for i, text := range r.current.Values() {
		row[i] = nil
		if text != nil {
			row[i] = r.types[i].decode(text)
		}
	}
	return nil
}

func (r *rows) Close() error {
	if r.conn.IsClosed() {
		return driver.ErrBadConn
	}
	return r.results.Close()
}

package sqlsource

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"strings"
	"time"

	"levee/backend"
	"levee/wire/direct"
)

// replyGrace is how long the server may take to report that it has ended a statement.
const replyGrace = 500 * time.Millisecond

// A Conn is one connection. Its statements mark their parameters with ?. Given several
// statements in one text, QueryContext returns rows that implement driver.RowsNextResultSet. If it answers
// parameters with driver.ErrSkip, the Conn must be a driver.ConnPrepareContext.
type Conn interface {
	io.Closer
	driver.QueryerContext
	driver.Validator
}

// A Session is one connection. It bypasses database/sql, so that no statement is retried
// outside the budget and no row is copied. It leaves no prepared statement on the server.
type Session struct {
	// Identity is what the server last said about itself.
	Identity ServerInfo
	// Reusable is set while the session has the settings of a new one. Otherwise the pool closes it.
	Reusable bool
	// Cleanup is a statement that has to run before the next one, or "".
	Cleanup string
	// ServerLimit is the time after which the server ends a statement by itself, or 0 if that is
	// not worth waiting for. It is reset whenever the session is handed out.
	ServerLimit time.Duration

	db     *DB
	conn   Conn
	socket *direct.Conn
	budget backend.Budget
	// maxBytes bounds each result of a script, unless it is 0.
	maxBytes int
	// slowest is the longest time that one result of a script has taken.
	slowest time.Duration

	// These belong to the pool. uses counts the times that it was handed out since the last trim.
	uses     int
	dialedAt time.Time
}

// admit pays for statements, and returns the context in which to run them. The context lasts
// until the server's own limit has passed for each, because hanging up does not end a statement:
//
//	Levee:   gives up on a statement, and counts its connection as free
//	server:  goes on waiting for the row's lock, in one connection more than max_conns
func (s *Session) admit(ctx context.Context, statements int) (_ context.Context, done func(), err error) {
	if cleanup := s.Cleanup; cleanup != "" {
		s.Cleanup = ""
		if err := s.Exec(ctx, cleanup); err != nil {
			s.Cleanup = cleanup
			return nil, nil, err
		}
	}
	if err := cmp.Or(s.budget.Spend(ctx, statements), ctx.Err()); err != nil {
		return nil, nil, err
	}
	// In a script, the first statement only sets the isolation level.
	end := time.Now().Add(time.Duration(max(1, statements-1))*s.ServerLimit + replyGrace)
	if deadline, has := ctx.Deadline(); s.ServerLimit == 0 || !has || deadline.After(end) {
		return ctx, func() {}, nil
	}
	longer, cancel := context.WithDeadline(context.WithoutCancel(ctx), end)
	stop := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})
	return longer, func() {
		stop()
		cancel()
	}, nil
}

// Classify says what an error of one of the session's statements means.
func (s *Session) Classify(err error) Failure { return s.db.classify(err) }

// Options returns the options of the session's DB.
func (s *Session) Options() *Options { return &s.db.opts }

// Exec runs a statement that has no parameters and no result.
func (s *Session) Exec(ctx context.Context, sql string) error { return s.Query(ctx, SQL(sql)) }

// Validate has the server check a statement's names and grants.
func (s *Session) Validate(ctx context.Context, sql string) error {
	return s.db.driver.Validate(ctx, s, sql)
}

// Prepare costs no budget. The caller must close the statement.
func (s *Session) Prepare(ctx context.Context, sql string) (driver.Stmt, error) {
	return s.conn.(driver.ConnPrepareContext).PrepareContext(ctx, sql)
}

// Query runs a statement, and hands its result to the reader, if one is given. Parameters may cost a
// second round trip, so frequent statements should be written by Syntax.Inline.
func (s *Session) Query(ctx context.Context, st Statement, reads ...func(Result) error) error {
	return s.run(ctx, st, 1, reads)
}

// Script sends statements without parameters in one round trip. Each of reads visits all rows
// of one SELECT. It fails with backend.ErrBulky if that is larger than the session allows.
func (s *Session) Script(ctx context.Context, statements []string, reads ...func(Result) error) error {
	return s.run(ctx, SQL(strings.Join(statements, "; ")), len(statements), reads)
}

// run takes a text of so many statements.
func (s *Session) run(ctx context.Context, st Statement, statements int, reads []func(Result) error) error {
	ctx, done, err := s.admit(ctx, statements)
	if err != nil {
		return err
	}
	defer done()
	began := time.Now()
	rows, err := s.conn.QueryContext(ctx, st.SQL, st.namedArgs())
	if errors.Is(err, driver.ErrSkip) {
		var stmt driver.Stmt
		if stmt, err = s.Prepare(ctx, st.SQL); err == nil {
			defer stmt.Close()
			rows, err = stmt.(driver.StmtQueryContext).QueryContext(ctx, st.namedArgs())
		}
	}
	if err != nil {
		return err
	}
	for i := 0; i < len(reads) && err == nil; i++ {
		err = reads[i](s.newResult(rows))
		s.slowest, began = max(s.slowest, time.Since(began)), time.Now()
		// After the last result, this waits for any further statements. Close would do so without regard to ctx.
		if err == nil && statements > 1 {
			err = rows.(driver.RowsNextResultSet).NextResultSet()
			if errors.Is(err, io.EOF) && i == len(reads)-1 {
				err = nil
			}
		}
	}
	if errors.Is(err, backend.ErrBulky) {
		// Hanging up is the only way to stop a result. The server notices at its next write.
		s.Reusable = false
		_ = s.conn.Close()
	}
	return cmp.Or(err, rows.Close())
}

// Records runs a statement that has a small result.
func (s *Session) Records(ctx context.Context, sql string, args ...driver.Value) ([]Record, error) {
	var records []Record
	err := s.Query(ctx, SQL(sql, args...), func(r Result) error {
		return r.EachRecord(func(rec Record) { records = append(records, rec) })
	})
	return records, err
}

// Record returns the first row of a statement's result, or nil.
func (s *Session) Record(ctx context.Context, sql string, args ...driver.Value) (Record, error) {
	records, err := s.Records(ctx, sql, args...)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	return records[0], nil
}

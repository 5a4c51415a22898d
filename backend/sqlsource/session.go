package sqlsource

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"strings"
	"time"

	"levee/backend"
	"levee/wire/direct"
)

const (
	// maxPrepared bounds one connection's share of the server's prepared statements.
	maxPrepared = 96
	// replyGrace is how long the server may take to report that it has ended a statement.
	replyGrace = 500 * time.Millisecond
)

// A Conn is one connection. Its statements mark their parameters with ?. Given several
// statements in one text, QueryContext returns rows that implement driver.RowsNextResultSet.
type Conn interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Validator
}

// A Session is a connection and its prepared statements. It bypasses database/sql, so that no
// statement is retried outside the budget and no row is copied.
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

	db       *DB
	conn     Conn
	socket   *direct.Conn
	prepared map[string]driver.Stmt
	budget   backend.Budget
	// slowest is the longest time that one result of a script has taken.
	slowest time.Duration

	// These belong to the pool. uses counts the times that it was handed out since the last trim.
	generation, uses int
	dialedAt         time.Time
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
func (s *Session) Exec(ctx context.Context, sql string) error {
	ctx, done, err := s.admit(ctx, 1)
	if err != nil {
		return err
	}
	defer done()
	_, err = s.conn.ExecContext(ctx, sql, nil)
	return err
}

// Validate has the server check a statement's names and grants, by preparing it. That costs no
// budget, because the server does not count it as a query.
func (s *Session) Validate(ctx context.Context, sql string) error {
	stmt, err := s.conn.PrepareContext(ctx, sql)
	if err != nil {
		return err
	}
	return stmt.Close()
}

func (s *Session) prepare(ctx context.Context, sql string) (driver.Stmt, error) {
	if stmt, ok := s.prepared[sql]; ok {
		return stmt, nil
	}
	if len(s.prepared) == maxPrepared {
		for victim := range s.prepared {
			s.Forget(victim)
			break
		}
	}
	stmt, err := s.conn.PrepareContext(ctx, sql)
	if err == nil {
		s.prepared[sql] = stmt
	}
	return stmt, err
}

// Forget closes a prepared statement that is unlikely to recur.
func (s *Session) Forget(sql string) {
	if stmt, ok := s.prepared[sql]; ok {
		_ = stmt.Close() // a broken connection fails its next statement too
		delete(s.prepared, sql)
	}
}

// Query runs a prepared statement, and hands its result to read.
func (s *Session) Query(ctx context.Context, st Statement, read func(Result) error) error {
	ctx, done, err := s.admit(ctx, 1)
	if err != nil {
		return err
	}
	defer done()
	stmt, err := s.prepare(ctx, st.SQL)
	if err != nil {
		return err
	}
	named := make([]driver.NamedValue, len(st.Args))
	for i, arg := range st.Args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	rows, err := stmt.(driver.StmtQueryContext).QueryContext(ctx, named)
	if err == nil {
		err = read(s.newResult(rows))
		err = cmp.Or(err, rows.Close())
	}
	if err != nil && !s.Classify(err).Locked {
		s.Forget(st.SQL)
	}
	return err
}

// Script sends statements without parameters in one round trip. Each of reads gets the result
// of one SELECT.
func (s *Session) Script(ctx context.Context, statements []string, reads ...func(Result) error) error {
	ctx, done, err := s.admit(ctx, len(statements))
	if err != nil {
		return err
	}
	defer done()
	began := time.Now()
	rows, err := s.conn.QueryContext(ctx, strings.Join(statements, "; "), nil)
	if err != nil {
		return err
	}
	for i := 0; i < len(reads) && err == nil; i++ {
		if i > 0 {
			err = rows.(driver.RowsNextResultSet).NextResultSet()
		}
		if err == nil {
			err = reads[i](s.newResult(rows))
		}
		s.slowest, began = max(s.slowest, time.Since(began)), time.Now()
	}
	return cmp.Or(err, rows.Close())
}

// Records runs a statement that is rare and has a small result.
func (s *Session) Records(ctx context.Context, sql string, args ...driver.Value) ([]Record, error) {
	var records []Record
	err := s.Query(ctx, SQL(sql, args...), func(r Result) error {
		return r.Each(func(row []driver.Value) { records = append(records, r.recordOf(row)) })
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

package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/value"
	"levee/wire/direct"
)

// maxPrepared bounds one connection's share of max_prepared_stmt_count.
const maxPrepared = 96

// replyGrace is how long the server may take to say that it has ended a statement.
const replyGrace = 500 * time.Millisecond

// driverConn is what the driver's connections can do.
type driverConn interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Validator
}

// A session is a connection and its prepared statements. They go straight to the driver, so
// that none is retried behind the budget's back and no row is copied.
type session struct {
	driverConn
	socket   *direct.Conn
	prepared map[string]driver.Stmt
	// ready is set while the session has the settings of DB.setup.
	ready bool
	// needsIsolationReset is set if its next transaction may not be READ COMMITTED.
	needsIsolationReset bool
	// identity is what the server last said of itself.
	identity identity
	// These belong to the pool. era is the one in which it connected, and uses counts those since the last trim.
	era, uses int
	dialedAt  time.Time

	// These belong to the call that holds the session. serverLimit is the time after
	// which the server ends a statement by itself, or 0 if that is not worth waiting for.
	budget      backend.Budget
	serverLimit time.Duration
	// slowest is the longest time that one result of a script has taken.
	slowest time.Duration
}

// dialingSession is the key under which a context brings its session to dialDirect.
type dialingSession struct{}

func dialDirect(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	s := ctx.Value(dialingSession{}).(*session)
	s.socket = direct.Wrap(conn)
	return s.socket, nil
}

func dial(ctx context.Context, dialer driver.Connector) (*session, error) {
	s := &session{prepared: map[string]driver.Stmt{}}
	conn, err := dialer.Connect(context.WithValue(ctx, dialingSession{}, s))
	if err != nil {
		return nil, err
	}
	s.driverConn = conn.(driverConn)
	return s, nil
}

// admit pays for statements, and returns the context in which to run them. That lasts until
// the server's own limit has passed for each. To hang up sooner would not end a statement:
//
//	Levee: gives up on a statement, and takes its place in the budget for free
//	MySQL: goes on waiting for the row's lock, in one connection more than max_conns
func (s *session) admit(ctx context.Context, statements ...string) (_ context.Context, done func(), err error) {
	if err := s.resetIsolation(ctx, statements[0]); err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(s.budget.Spend(ctx, len(statements)), ctx.Err()); err != nil {
		return nil, nil, err
	}
	// Of several, the first only sets the isolation.
	end := time.Now().Add(time.Duration(max(1, len(statements)-1))*s.serverLimit + replyGrace)
	if deadline, has := ctx.Deadline(); s.serverLimit == 0 || !has || deadline.After(end) {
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

// resetIsolation goes before any statement but one that sets the isolation itself.
func (s *session) resetIsolation(ctx context.Context, next string) error {
	if !s.needsIsolationReset || next == readCommitted || next == nextReadsUncommitted || next == nextReadsSnapshot {
		return nil
	}
	err := s.exec(ctx, readCommitted)
	s.needsIsolationReset = err != nil
	return err
}

func (s *session) exec(ctx context.Context, statement string) error {
	ctx, done, err := s.admit(ctx, statement)
	if err != nil {
		return err
	}
	defer done()
	_, err = s.ExecContext(ctx, statement, nil)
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

// query runs a statement in the binary protocol and hands its result to read.
func (s *session) query(ctx context.Context, statement string, args []driver.Value, read func(result) error) error {
	ctx, done, err := s.admit(ctx, statement)
	if err != nil {
		return err
	}
	defer done()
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
		err = read(newResult(rows))
		err = cmp.Or(err, rows.Close())
	}
	if err != nil && !isLocked(err) {
		s.forget(statement)
	}
	return err
}

// script sends statements in one round trip, in the text protocol. Each of reads gets the
// result of one SELECT.
func (s *session) script(ctx context.Context, statements []string, reads ...func(result) error) error {
	ctx, done, err := s.admit(ctx, statements...)
	if err != nil {
		return err
	}
	defer done()
	began := time.Now()
	rows, err := s.QueryContext(ctx, strings.Join(statements, "; "), nil)
	if err != nil {
		return err
	}
	for i := 0; i < len(reads) && err == nil; i++ {
		if i > 0 {
			err = rows.(driver.RowsNextResultSet).NextResultSet()
		}
		if err == nil {
			err = reads[i](newResult(rows))
		}
		s.slowest, began = max(s.slowest, time.Since(began)), time.Now()
	}
	return cmp.Or(err, rows.Close())
}

// A record is a row as text, by column name. NULL is the empty string.
type record map[string]string

func (r record) number(name string) int {
	n, _ := strconv.Atoi(r[name])
	return n
}

// records runs a statement that is rare and has a small result.
func (s *session) records(ctx context.Context, statement string, args ...driver.Value) ([]record, error) {
	var records []record
	err := s.query(ctx, statement, args, func(r result) error {
		return r.each(func(row []driver.Value) { records = append(records, r.recordOf(row)) })
	})
	return records, err
}

func (r result) recordOf(row []driver.Value) record {
	rec := record{}
	for i, column := range r.columns {
		if text, ok := row[i].([]byte); ok && column.Type != value.Number {
			rec[column.Name] = string(text)
		} else {
			rec[column.Name] = string(value.AppendNumber(nil, row[i]))
		}
	}
	return rec
}

// recordOfEach sends statements in one round trip. It returns the one row of each, or nil.
func (s *session) recordOfEach(ctx context.Context, statements ...string) ([]record, error) {
	records, reads := make([]record, len(statements)), make([]func(result) error, len(statements))
	for i := range reads {
		reads[i] = func(r result) error { return r.each(func(row []driver.Value) { records[i] = r.recordOf(row) }) }
	}
	return records, s.script(ctx, statements, reads...)
}

// record is records for a statement that returns one row.
func (s *session) record(ctx context.Context, statement string, args ...driver.Value) (record, error) {
	records, err := s.records(ctx, statement, args...)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	return records[0], nil
}

package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"sync/atomic"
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
	driver.SessionResetter
	driver.Validator
}

// A session is a connection and its prepared statements. database/sql only
// pools them: statements go straight to the driver, so that none is retried
// behind the budget's back and no row is copied.
type session struct {
	driverConn
	socket   *direct.Conn
	dialer   driver.Connector
	prepared map[string]driver.Stmt
	// ready is set while the session has the settings of DB.setup.
	ready bool
	// identity is what the server last said of itself.
	identity identity
	// era is that of DB.eras in which it connected.
	era  int64
	eras *atomic.Int64

	// These belong to the call that holds the session. serverLimit is the time after
	// which the server ends a statement by itself, or 0 if that is not worth waiting for.
	budget      backend.Budget
	serverLimit time.Duration
	// queriedAt is when the last query was sent.
	queriedAt time.Time
}

// IsValid keeps a session with any other settings out of the pool, and one that may be
// with a former primary.
func (s *session) IsValid() bool { return s.ready && s.era == s.eras.Load() && s.driverConn.IsValid() }

// ResetSession keeps a connection that the server has closed meanwhile from being used.
func (s *session) ResetSession(ctx context.Context) error {
	if !s.socket.IsQuiet() {
		return driver.ErrBadConn
	}
	return s.driverConn.ResetSession(ctx)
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

type connector struct {
	driver.Connector
	eras *atomic.Int64
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	s := &session{dialer: c.Connector, eras: c.eras}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *session) connect(ctx context.Context) error {
	s.ready, s.identity, s.era, s.prepared = false, identity{}, s.eras.Load(), map[string]driver.Stmt{}
	conn, err := s.dialer.Connect(context.WithValue(ctx, dialingSession{}, s))
	if err == nil {
		s.driverConn = conn.(driverConn)
	}
	return err
}

// admit pays for a statement, and returns the context in which to run it. That lasts until
// the server's own limit has passed. To hang up sooner would not end the statement:
//
//	Levee: gives up on a statement, and takes its place in the budget for free
//	MySQL: goes on waiting for the row's lock, in one connection more than max_conns
func (s *session) admit(ctx context.Context) (_ context.Context, done func(), err error) {
	if err := cmp.Or(s.budget.Spend(ctx), ctx.Err()); err != nil {
		return nil, nil, err
	}
	end := time.Now().Add(s.serverLimit + replyGrace)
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

func (s *session) exec(ctx context.Context, statement string) error {
	ctx, done, err := s.admit(ctx)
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

// A result is the rows of one statement.
type result struct {
	columns []value.Column
	rows    driver.Rows
}

// query runs a statement in the binary protocol and hands its result to read.
func (s *session) query(ctx context.Context, statement string, args []driver.Value, read func(result) error) error {
	ctx, done, err := s.admit(ctx)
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
	s.queriedAt = time.Now()
	rows, err := stmt.(driver.StmtQueryContext).QueryContext(ctx, named)
	if err == nil {
		names, types := rows.Columns(), rows.(driver.RowsColumnTypeDatabaseTypeName)
		columns := make([]value.Column, len(names))
		for i, name := range names {
			columns[i] = columnOf(name, types.ColumnTypeDatabaseTypeName(i))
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

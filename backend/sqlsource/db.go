package sqlsource

import (
	"context"
	"database/sql/driver"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/wire/direct"
)

// Options describe a DB.
type Options struct {
	// Product and Section name the kind of database and the place of its settings, in messages.
	Product, Section string
	Login            Login
	// Setup is the one statement that configures a new connection, and limits statements to Timeout. It is
	// empty if the Conn sees to that.
	Setup string
	// ReadOnlyColumn is an expression that IsOn while the server is read-only. Loads select it.
	// ReadOnlyQuery is more thorough: the server is read-only if any column of its row IsOn.
	ReadOnlyColumn, ReadOnlyQuery string

	MaxConns int
	Timeout  time.Duration
	Log      *slog.Logger
}

// DSNSetting names the setting of the server's address.
func (o *Options) DSNSetting() string { return o.Section + ".dsn" }

// A ServerInfo is what a server says about itself.
type ServerInfo struct {
	// Name differs between servers. It also changes at a restart, because the server may then
	// have lost commits, or have run without a log.
	Name, Version, User string
	// ReplicationID is the server's number among its replication peers, if it has one.
	ReplicationID uint32
	ReadOnly      bool
	// These are as they were when the session connected.
	StartedAt                 string
	Connected, MaxConnections int
}

// A DB is a pool of connections to one server.
type DB struct {
	driver  Driver
	opts    Options
	pool    *pool
	address addressFollower
	login   atomic.Pointer[Login]
	// lastWritable is nil until a server has said that it is writable.
	lastWritable atomic.Pointer[writableCheck]
}

// NewDB does not connect.
func NewDB(driver Driver, opts Options) *DB {
	db := &DB{driver: driver, opts: opts}
	db.login.Store(&opts.Login)
	db.pool = newPool(opts.Product, opts.MaxConns, db.connect)
	return db
}

// Close closes the connections.
func (db *DB) Close() { db.pool.setLimit(0) }

// Reserve takes one connection of MaxConns away from the pool, for a change feed.
func (db *DB) Reserve() (release func()) {
	db.pool.setLimit(db.opts.MaxConns - 1)
	return func() { db.pool.setLimit(db.opts.MaxConns) }
}

// dialingSession is the context key of the session that is connecting.
type dialingSession struct{}

// DialSocket is the dial function of every Driver. It lets the pool see when the server has closed an idle connection.
func DialSocket(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if s, ok := ctx.Value(dialingSession{}).(*Session); ok && err == nil {
		s.socket = direct.Wrap(conn)
		return s.socket, nil
	}
	return conn, err
}

func (db *DB) connect(ctx context.Context) (*Session, error) {
	s := &Session{Reusable: true, db: db, budget: backend.Unlimited{}}
	conn, err := db.driver.Connect(context.WithValue(ctx, dialingSession{}, s), db.Login())
	if err != nil {
		return nil, err
	}
	s.conn = conn
	if db.opts.Setup != "" {
		err = s.Exec(ctx, db.opts.Setup)
	}
	if err == nil {
		err = db.driver.Identify(ctx, s)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("set up a %s connection: %w", db.opts.Product, err)
	}
	db.address.inUse.CompareAndSwap(nil, new(s.Identity.Name))
	return s, nil
}

// WithSession runs work on one connection, whose statements budget pays for.
func (db *DB) WithSession(ctx context.Context, budget backend.Budget, work func(*Session) error) error {
	s, err := db.pool.get(ctx, budget)
	if err != nil {
		return err
	}
	hasReturned := false
	defer func() {
		s.Reusable = s.Reusable && hasReturned // a panic may have left a result unread
		db.pool.put(s)
	}()
	s.budget, s.ServerLimit = budget, 0
	err = work(s)
	hasReturned = true
	return err
}

// WithPrimary is WithSession for work that a replica would get wrong. It checks again
// afterwards, since the work may have been the first to show that the server is demoted.
func (db *DB) WithPrimary(ctx context.Context, budget backend.Budget, work func(*Session) error) error {
	return db.WithSession(ctx, budget, func(s *Session) error {
		isReplica := func() bool { return s.Identity.ReadOnly && db.address.isFollowed.Load() }
		if isReplica() {
			if err := db.driver.Identify(ctx, s); err != nil {
				return err
			}
		}
		if !isReplica() {
			err := work(s)
			if !isReplica() {
				return err
			}
			db.pool.reset()
		}
		s.Reusable = false // the next connection may reach the primary
		return backend.ErrReadOnly
	})
}

// writableTTL is how long a server's answer that it is writable is trusted. A failover takes
// longer than that from making it read-only to the first commit on its successor.
const writableTTL = 5 * time.Millisecond

// A writableCheck records that a server said that it is writable, and when it was asked.
// Strong reads need such checks, because they cannot wait for FollowAddress to notice a failover:
//
//	server:  turns read-only; its successor commits a change
//	A:       asks the old server where its log ends, and serves the old row
type writableCheck struct {
	server string
	asked  time.Time
}

func (s *Session) wasWritableWithin(age time.Duration) bool {
	last := s.db.lastWritable.Load()
	return last != nil && last.server == s.Identity.Name && time.Since(last.asked) < age
}

// RecordIfWritable is Record, but fails with backend.ErrReadOnly unless the server was writable
// within writableTTL. It renews the check early, so that a load which follows need not.
func (s *Session) RecordIfWritable(ctx context.Context, sql string) (Record, error) {
	if s.wasWritableWithin(writableTTL / 2) {
		return s.Record(ctx, sql)
	}
	var rec Record
	err := s.checkWritable(ctx, []string{sql}, func(r Result) error {
		return r.EachRecord(func(row Record) { rec = row })
	})
	return rec, err
}

// checkWritable runs a script, and asks in the same round trip whether the server is writable.
func (s *Session) checkWritable(ctx context.Context, statements []string, reads ...func(Result) error) error {
	asked := time.Now()
	reads = append(reads, func(r Result) error {
		return r.Each(func(row []driver.Value) { s.Identity.ReadOnly = slices.ContainsFunc(row, IsOn) })
	})
	if err := s.Script(ctx, append(statements, s.db.opts.ReadOnlyQuery), reads...); err != nil {
		return err
	}
	if s.Identity.ReadOnly {
		return backend.ErrReadOnly
	}
	s.db.lastWritable.Store(&writableCheck{s.Identity.Name, asked})
	return nil
}

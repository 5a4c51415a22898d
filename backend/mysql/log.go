package mysql

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/mysql/binlog"
	"levee/config"
)

// replicationStatements is how many statements a replication connection sends
// before it reads.
const replicationStatements = 5

// recheckRounds is how many calls of Recheck it takes to read every watched table's schema again.
const recheckRounds = 20

var _ backend.Feed = (*DB)(nil)

// account spells the user as GRANT takes it.
func (id *identity) account() string {
	at := strings.LastIndexByte(id.user, '@')
	return fmt.Sprintf("'%s'@'%s'", id.user[:at], id.user[at+1:])
}

func (id *identity) needsGrant() error {
	return &backend.FeedError{
		Reason: "the user in mysql.dsn may not read the binlog",
		Fix:    "run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + id.account(),
	}
}

// logStatus returns the log's end, and the row that it is from.
func (s *session) logStatus(ctx context.Context) (binlog.Position, record, error) {
	rec, err := s.record(ctx, s.identity.logStatusSQL())
	end, err := s.endIn(rec, err)
	return end, rec, err
}

func (id *identity) logStatusSQL() string {
	if id.isMariaDB() || strings.HasPrefix(id.version, "8.0.") || strings.HasPrefix(id.version, "8.1.") {
		return "SHOW MASTER STATUS"
	}
	return "SHOW BINARY LOG STATUS"
}

// endIn takes the result of logStatusSQL.
func (s *session) endIn(rec record, err error) (binlog.Position, error) {
	id := &s.identity
	switch {
	case errorNumber(err) == erNeedsPrivilege:
		// A connection keeps the global privileges that it started with.
		s.ready = false
		err = id.needsGrant()
	case err == nil && rec == nil:
		err = &backend.FeedError{Reason: "the server writes no binlog", Fix: "start it with log_bin and binlog_format=ROW"}
	}
	offset, _ := strconv.ParseUint(rec["Position"], 10, 64)
	return binlog.Position{Server: id.name, File: rec["File"], Offset: offset}, err
}

// End implements backend.Feed.
func (db *DB) End(ctx context.Context, budget backend.Budget) (end backend.Position, err error) {
	err = db.withPrimary(ctx, budget, func(s *session) error {
		var rec record
		rec, err = db.address.voucher.checkBeside(ctx, s, s.identity.logStatusSQL())
		end, err = s.endIn(rec, err)
		return err
	})
	return end, err
}

// CanRewind implements backend.Feed. The server keeps its binlog until that is purged.
func (*DB) CanRewind() bool { return true }

// ParsePosition implements backend.Feed.
func (db *DB) ParsePosition(text []byte) (backend.Position, error) { return binlog.ParsePosition(text) }

// A stream is a binlog.Stream that holds one of the pool's connections.
type stream struct {
	*binlog.Stream
	db *DB
	// These are as they were when it was opened.
	setup       logSetup
	definitions map[binlog.Table]definition
	shown       []backend.Coverage

	// The rest belongs to Recheck. unlogged is as readLogSetup last gave it, and unchecked has
	// the tables that are still to be read again in this round.
	unlogged  string
	unchecked []binlog.Table
}

func (s *stream) Coverage(rule int) backend.Coverage { return s.shown[rule] }

func (s *stream) Recheck(ctx context.Context, budget backend.Budget) (unlogged bool, err error) {
	err = s.db.withPrimary(ctx, budget, func(session *session) error {
		setup, now, err := session.readLogSetup(ctx, record{"Binlog_Do_DB": s.setup.only, "Binlog_Ignore_DB": s.setup.except})
		if err != nil {
			return err
		}
		unlogged, s.unlogged = now != s.unlogged, now
		if setup != s.setup {
			return backend.ErrOutdated
		}
		return s.checkTables(ctx, session, s.nextTables())
	})
	return unlogged, err
}

// nextTables returns a share of the watched ones, so that each has its turn in recheckRounds calls.
func (s *stream) nextTables() (some []binlog.Table) {
	if len(s.unchecked) == 0 {
		s.unchecked = slices.Collect(maps.Keys(s.definitions))
	}
	n := min(len(s.unchecked), (len(s.definitions)+recheckRounds-1)/recheckRounds)
	some, s.unchecked = s.unchecked[:n], s.unchecked[n:]
	return some
}

// checkTables fails with backend.ErrOutdated unless the tables are as the stream knows them.
func (s *stream) checkTables(ctx context.Context, session *session, tables []binlog.Table) error {
	for _, table := range tables {
		d, err := readDefinition(ctx, session, table)
		if err != nil {
			return err
		}
		if !reflect.DeepEqual(d, s.definitions[table]) {
			return backend.ErrOutdated
		}
	}
	return nil
}

// schemaCheck returns the stream's binlog.SchemaCheck.
func (s *stream) schemaCheck(budget backend.Budget) binlog.SchemaCheck {
	return func(ctx context.Context, logged binlog.Table) error {
		tables := slices.DeleteFunc(slices.Collect(maps.Keys(s.definitions)), func(t binlog.Table) bool { return !t.Is(logged) })
		return s.db.withPrimary(ctx, budget, func(session *session) error { return s.checkTables(ctx, session, tables) })
	}
}

func (s *stream) Close() {
	s.Stream.Close()
	s.db.pool.setLimit(s.db.maxConns)
}

// Follow implements backend.Feed.
func (db *DB) Follow(ctx context.Context, budget backend.Budget, rules []config.Rule, from backend.Position) (backend.Stream, error) {
	var (
		id      identity
		start   binlog.Position
		watches []binlog.Watch
		opened  = &stream{db: db}
	)
	err := db.withPrimary(ctx, budget, func(s *session) error {
		end, status, err := s.logStatus(ctx)
		if err != nil {
			return err
		}
		id, start = s.identity, end
		if from != nil && !end.SameLog(from) {
			return backend.ErrGap
		} else if from != nil {
			start = from.(binlog.Position)
		}
		watches, err = opened.describe(ctx, s, rules, status, from != nil)
		return err
	})
	for i := 0; i < replicationStatements && err == nil; i++ {
		err = budget.Spend(ctx, 1)
	}
	if err != nil {
		return nil, err
	}

	db.pool.setLimit(db.maxConns - 1)
	server, credentials := db.server, db.credentials.Load()
	server.MariaDB, server.ID = id.isMariaDB(), id.serverID
	server.Password, server.TLS = credentials.password, credentials.tlsFor(server.Addr, server.TLS)
	opened.Stream, err = binlog.Open(ctx, server, watches, opened.schemaCheck(budget), start)
	if err != nil {
		db.pool.setLimit(db.maxConns)
		if errors.Is(err, binlog.ErrDenied) {
			err = id.needsGrant()
		}
		return nil, err
	}
	return opened, nil
}

// Coverage implements backend.Feed.
func (db *DB) Coverage(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Coverage, error) {
	described := &stream{db: db}
	err := db.withPrimary(ctx, budget, func(s *session) error {
		_, status, err := s.logStatus(ctx)
		if err == nil {
			_, err = described.describe(ctx, s, []config.Rule{rule}, status, false)
		}
		return err
	})
	if err != nil {
		return backend.Coverage{}, err
	}
	return described.shown[0], nil
}

// describe finds out what the stream will show of each rule, and returns what to watch. status
// is the result of SHOW BINARY LOG STATUS. resumes is set if the log has been followed up to now.
func (s *stream) describe(ctx context.Context, session *session, rules []config.Rule, status record, resumes bool) (_ []binlog.Watch, err error) {
	s.setup, s.unlogged, err = session.readLogSetup(ctx, status)
	if err != nil {
		return nil, err
	}
	if refusal := s.setup.refusal(resumes); refusal != nil {
		return nil, refusal
	}
	w, err := s.db.newWatcher(ctx, session, s.setup)
	for i := 0; i < len(rules) && err == nil; i++ {
		err = w.addRule(ctx, &rules[i])
	}
	if err != nil {
		return nil, err
	}
	s.definitions, s.shown = w.definitions, w.shown
	return w.watches, nil
}

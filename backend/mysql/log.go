package mysql

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/mysql/binlog"
	"levee/backend/sqlsource"
	"levee/config"
)

// replicationStatements is how many statements a replication connection sends
// before it reads.
const replicationStatements = 5

// recheckRounds is how many calls of Recheck it takes to read every watched table's schema again.
const recheckRounds = 20

func needsGrant(id sqlsource.ServerInfo) error {
	return &backend.FeedError{
		Reason: "the user in mysql.dsn may not read the binlog",
		Fix:    "run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + account(id),
	}
}

func logStatusSQL(id sqlsource.ServerInfo) string {
	if isMariaDB(id) || strings.HasPrefix(id.Version, "8.0.") || strings.HasPrefix(id.Version, "8.1.") {
		return "SHOW MASTER STATUS"
	}
	return "SHOW BINARY LOG STATUS"
}

// endIn takes the result of logStatusSQL.
func endIn(s *session, rec record, err error) (binlog.Position, error) {
	id := s.Identity
	switch {
	case errorNumber(err) == erNeedsPrivilege:
		// A connection keeps the global privileges that it started with.
		s.Reusable = false
		err = needsGrant(id)
	case err == nil && rec == nil:
		err = &backend.FeedError{Reason: "the server writes no binlog", Fix: "start it with log_bin and binlog_format=ROW"}
	}
	offset, _ := strconv.ParseUint(rec["Position"], 10, 64)
	return binlog.Position{Server: id.Name, File: rec["File"], Offset: offset}, err
}

// End implements backend.Feed.
func (db *DB) End(ctx context.Context, budget backend.Budget) (end backend.Position, err error) {
	err = db.WithPrimary(ctx, budget, func(s *session) error {
		var rec record
		rec, err = s.RecordIfWritable(ctx, logStatusSQL(s.Identity))
		end, err = endIn(s, rec, err)
		return err
	})
	return end, err
}

// CanRewind implements backend.Feed. The server keeps its binlog until that is purged.
func (*DB) CanRewind() bool { return true }

// ParsePosition implements backend.Feed.
func (db *DB) ParsePosition(text []byte) (backend.Position, error) { return binlog.ParsePosition(text) }

// A stream is a binlog.Stream whose connection counts against the pool's limit.
type stream struct {
	*binlog.Stream
	watchPlan
	db *DB
	// release gives its connection back to the pool.
	release func()
	// unchecked belongs to Recheck. It has the tables that are still to be read again in this round.
	unchecked []sqlsource.TableName
}

func (s *stream) Coverage(rule int) backend.Coverage { return s.coverage[rule] }

func (s *stream) Recheck(ctx context.Context, budget backend.Budget) (unlogged bool, err error) {
	err = s.db.WithPrimary(ctx, budget, func(session *session) error {
		setup, now, err := readLogSetup(ctx, session, record{"Binlog_Do_DB": s.setup.only, "Binlog_Ignore_DB": s.setup.except})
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

// nextTables returns some of the watched tables, so that each is checked once in recheckRounds calls.
func (s *stream) nextTables() (some []sqlsource.TableName) {
	if len(s.unchecked) == 0 {
		s.unchecked = slices.Collect(maps.Keys(s.definitions))
	}
	n := min(len(s.unchecked), (len(s.definitions)+recheckRounds-1)/recheckRounds)
	some, s.unchecked = s.unchecked[:n], s.unchecked[n:]
	return some
}

// checkTables fails with backend.ErrOutdated unless the tables are as the stream knows them.
func (s *stream) checkTables(ctx context.Context, session *session, tables []sqlsource.TableName) error {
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
	return func(ctx context.Context, logged sqlsource.TableName) error {
		tables := slices.DeleteFunc(slices.Collect(maps.Keys(s.definitions)), func(t sqlsource.TableName) bool { return !t.Is(logged) })
		return s.db.WithPrimary(ctx, budget, func(session *session) error { return s.checkTables(ctx, session, tables) })
	}
}

func (s *stream) Close() {
	s.Stream.Close()
	s.release()
}

// Follow implements backend.Feed.
func (db *DB) Follow(ctx context.Context, budget backend.Budget, rules []config.Rule, from backend.Position) (backend.Stream, error) {
	plan, err := db.planWatches(ctx, budget, rules, from)
	for i := 0; i < replicationStatements && err == nil; i++ {
		err = budget.Spend(ctx, 1)
	}
	if err != nil {
		return nil, err
	}
	opened := &stream{watchPlan: plan, db: db, release: db.Reserve()}
	server := binlog.Server{Config: *db.dsnWith(db.Login()), MariaDB: isMariaDB(plan.identity), ID: plan.identity.ReplicationID}
	opened.Stream, err = binlog.Open(ctx, server, plan.watches, opened.schemaCheck(budget), plan.start)
	if err != nil {
		opened.release()
		if errors.Is(err, binlog.ErrDenied) {
			err = needsGrant(plan.identity)
		}
		return nil, err
	}
	return opened, nil
}

// Coverage implements backend.Feed.
func (db *DB) Coverage(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Coverage, error) {
	plan, err := db.planWatches(ctx, budget, []config.Rule{rule}, nil)
	if err != nil {
		return backend.Coverage{}, err
	}
	return plan.coverage[0], nil
}

package mysql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/mysql/binlog"
	"levee/config"
)

// replicationStatements is how many statements a replication connection sends
// before it reads.
const replicationStatements = 5

var _ backend.Log = (*DB)(nil)

func (id *identity) needsGrant() error {
	at := strings.LastIndexByte(id.user, '@')
	return &backend.LogError{
		Reason: "the user in mysql.dsn may not read the binlog",
		Fix:    fmt.Sprintf("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '%s'@'%s'", id.user[:at], id.user[at+1:]),
	}
}

// logStatus returns the log's end, and the row that it is from.
func (s *session) logStatus(ctx context.Context) (binlog.Position, record, error) {
	id, statement := &s.identity, "SHOW BINARY LOG STATUS"
	if id.isMariaDB() || strings.HasPrefix(id.version, "8.0.") || strings.HasPrefix(id.version, "8.1.") {
		statement = "SHOW MASTER STATUS"
	}
	rec, err := s.record(ctx, statement)
	switch {
	case errorNumber(err) == erNeedsPrivilege:
		// A connection keeps the global privileges that it started with.
		s.ready = false
		err = id.needsGrant()
	case err == nil && rec == nil:
		err = &backend.LogError{Reason: "the server writes no binlog", Fix: "start it with log_bin and binlog_format=ROW", Unlogged: true}
	}
	offset, _ := strconv.ParseUint(rec["Position"], 10, 64)
	return binlog.Position{Server: id.name, File: rec["File"], Offset: offset}, rec, err
}

// End implements backend.Log.
func (db *DB) End(ctx context.Context, budget backend.Budget) (end backend.Position, err error) {
	err = db.withPrimary(ctx, budget, func(s *session) error {
		if err := db.address.voucher.check(ctx, s); err != nil {
			return err
		}
		end, _, err = s.logStatus(ctx)
		return err
	})
	return end, err
}

// ParsePosition implements backend.Log.
func (db *DB) ParsePosition(text []byte) (backend.Position, error) { return binlog.ParsePosition(text) }

// A stream is a binlog.Stream that holds one of the pool's connections.
type stream struct {
	*binlog.Stream
	db       *DB
	complete []bool
	blind    []*backend.LogError
	// replicated is how far the server had come with the rows that it does not log. For one
	// that is still replicating it starts empty, since it went on while no stream was open.
	replicated string
}

func (s *stream) Complete(rule int) bool { return s.complete[rule] }

func (s *stream) Blind(rule int) *backend.LogError { return s.blind[rule] }

func (s *stream) Missed(ctx context.Context, budget backend.Budget) (missed bool, err error) {
	err = s.db.withPrimary(ctx, budget, func(session *session) error {
		now, _, err := session.unloggedReplication(ctx)
		if err == nil {
			missed, s.replicated = now != s.replicated, now
		}
		return err
	})
	return missed, err
}

func (s *stream) Close() {
	s.Stream.Close()
	s.db.limitConns(s.db.maxConns)
}

// unloggedReplication reports whether the server would leave another's rows out of its own
// log. applied changes whenever it has done so, and is empty if it never has.
func (s *session) unloggedReplication(ctx context.Context) (applied string, would bool, err error) {
	rec, err := s.record(ctx, "SELECT @@log_slave_updates AS logged /*M! , @@gtid_slave_pos AS applied */")
	if err != nil || isOn(rec["logged"]) {
		return "", false, err
	}
	if s.identity.isMariaDB() {
		return rec["applied"], true, nil
	}
	sources, err := s.records(ctx, "SHOW REPLICA STATUS")
	for _, source := range sources {
		applied += source["Relay_Source_Log_File"] + ":" + source["Exec_Source_Log_Pos"] + " "
	}
	return applied, true, err
}

// Follow implements backend.Log.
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
		err = budget.Spend(ctx)
	}
	if err != nil {
		return nil, err
	}

	db.limitConns(db.maxConns - 1)
	server := db.server
	server.MariaDB, server.ID, server.Password = id.isMariaDB(), id.serverID, *db.password.Load()
	opened.Stream, err = binlog.Open(ctx, server, watches, start)
	if err != nil {
		db.limitConns(db.maxConns)
		if errors.Is(err, binlog.ErrDenied) {
			err = id.needsGrant()
		}
		return nil, err
	}
	return opened, nil
}

// Blind implements backend.Log.
func (db *DB) Blind(ctx context.Context, budget backend.Budget, rule config.Rule) (*backend.LogError, error) {
	described := &stream{db: db}
	err := db.withPrimary(ctx, budget, func(s *session) error {
		_, status, err := s.logStatus(ctx)
		if err == nil {
			_, err = described.describe(ctx, s, []config.Rule{rule}, status, false)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return described.blind[0], nil
}

// describe finds out what the stream will show of each rule, and returns what to watch.
func (s *stream) describe(ctx context.Context, session *session, rules []config.Rule, status record, resumes bool) ([]binlog.Watch, error) {
	w, err := s.db.newWatcher(ctx, session, status, resumes)
	for i := 0; i < len(rules) && err == nil; i++ {
		err = w.addRule(ctx, &rules[i])
	}
	if err != nil {
		return nil, err
	}
	s.complete, s.blind = w.complete, w.blind
	applied, leavesOut, err := session.unloggedReplication(ctx)
	role := Status{}
	if err == nil && leavesOut {
		err = role.readRole(ctx, session)
	}
	if !role.Replica && !role.RoleHidden {
		// A promoted replica still has its last position.
		s.replicated = applied
		return w.watches, err
	}
	for i := range rules {
		s.complete[i], s.blind[i] = false, &backend.LogError{
			Reason: "the server leaves the rows that it replicates out of its binlog", Fix: "start it with log_slave_updates",
		}
	}
	return w.watches, nil
}

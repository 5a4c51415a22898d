package mysql

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/backend"
)

// A Status is what a server says of itself.
type Status struct {
	Version, User string
	ReadOnly      bool
	// Replica is set if the server replicates from another. RoleHidden is set if
	// the user may not ask.
	Replica, RoleHidden bool
	// OnlyFollows is set if it is now copying all of another server, and is not
	// known to have a replica of its own, as each of two primaries has.
	OnlyFollows bool
	// Connected counts the connections that are open, of MaxConnections.
	Connected, MaxConnections int
}

// Status asks the server what it is.
func (db *DB) Status(ctx context.Context, budget backend.Budget) (st Status, err error) {
	err = db.withSession(ctx, budget, func(s *session) error {
		rec, err := s.record(ctx, "SELECT 1"+statusSQL)
		if err == nil {
			err = s.identify(ctx)
		}
		if err != nil {
			return err
		}
		st = Status{Version: s.identity.version, User: s.identity.user, ReadOnly: s.identity.readOnly}
		st.Connected, st.MaxConnections = rec.number("connected"), rec.number("allowed")
		return st.readRole(ctx, s)
	})
	return st, err
}

func (st *Status) readRole(ctx context.Context, s *session) error {
	if s.identity.isMariaDB() {
		return st.readMariaDBRole(ctx, s)
	}
	return st.readMySQLRole(ctx, s)
}

func (st *Status) readMySQLRole(ctx context.Context, s *session) error {
	source, err := s.record(ctx, "SHOW REPLICA STATUS")
	st.Replica, st.RoleHidden = source != nil, isRefusal(err)
	filters := source["Replicate_Do_DB"] + source["Replicate_Do_Table"] + source["Replicate_Wild_Do_Table"] +
		source["Replicate_Ignore_DB"] + source["Replicate_Wild_Ignore_Table"]
	if source["Replica_IO_Running"] == "Yes" && filters == "" {
		var replica record
		replica, err = s.record(ctx, "SHOW REPLICAS")
		st.OnlyFollows = replica == nil
	}
	if isRefusal(err) {
		return nil
	}
	return err
}

// readMariaDBRole goes by counters that every user may read.
func (st *Status) readMariaDBRole(ctx context.Context, s *session) error {
	const counter = "(SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = '%s')"
	rec, err := s.record(ctx, fmt.Sprintf("SELECT "+counter+" AS sources, "+counter+" AS replicas,"+
		" CONCAT_WS('', @@replicate_do_db, @@replicate_do_table, @@replicate_wild_do_table, @@replicate_ignore_db, @@replicate_wild_ignore_table) AS filters", "SLAVES_RUNNING", "SLAVES_CONNECTED"))
	if err != nil {
		return err
	}
	if rec["sources"] != "0" && rec["sources"] != "" {
		st.Replica, st.OnlyFollows = true, rec["replicas"] == "0" && rec["filters"] == ""
		return nil
	}
	source, err := s.record(ctx, "SHOW REPLICA STATUS")
	st.Replica = source != nil
	if isRefusal(err) {
		return nil
	}
	return err
}

// RefusesSettings reports whether err is the server's answer to what mysql.dsn and
// mysql.tls say, rather than its absence or a passing state.
func RefusesSettings(err error) bool {
	switch errorNumber(err) {
	case 0:
		_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return distrusted || errors.Is(err, mysqldriver.ErrNoTLS) || errors.Is(err, mysqldriver.ErrCleartextPassword) || errors.Is(err, mysqldriver.ErrUnknownPlugin)
	case erAccessDenied, erAccessDeniedNoPassword, erUnknownDatabase, erDatabaseDenied,
		1130, 1820, 1862, 3118, 3159, 4151, // the host is barred, the password expired, the account is locked, or TLS is required
		1193, 1228, 1229, 1231, 1232, 1238, 1298: // a session variable is wrong
		return true
	}
	return isRefusal(err)
}

// A LoadPlan is how the server would run a load.
type LoadPlan struct {
	// AddIndex is the statement that gives the key an index, if it has none.
	AddIndex string
	// Scanned names the tables that are read whole.
	Scanned []string
}

// ExplainLoad asks the optimiser about the load of id. bound must come from Bind.
func ExplainLoad(ctx context.Context, budget backend.Budget, bound backend.Source, id backend.ID) (load LoadPlan, err error) {
	src := bound.(*source)
	err = src.withPlan(ctx, budget, "explain a load from", func(s *session, p *plan) error {
		if p.lacksIndex() {
			load.AddIndex = fmt.Sprintf("ALTER TABLE %s ADD INDEX (%s)", p.table.sql(), p.keys.columns())
			return nil
		}
		steps, err := s.records(ctx, "EXPLAIN FORMAT=TRADITIONAL "+p.inline(p.loadOf(id)))
		for _, step := range steps {
			isTemporary := strings.HasPrefix(step["table"], "<")
			if !isTemporary && (step["type"] == "ALL" || (step["type"] == "index" && p.rule.Limit == 0)) {
				load.Scanned = append(load.Scanned, step["table"])
			}
		}
		return err
	})
	return load, err
}

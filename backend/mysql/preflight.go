package mysql

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/backend"
	"levee/backend/checks"
)

// Preflight implements backend.Database.
func (db *DB) Preflight(ctx context.Context, budget backend.Budget) (report checks.Report, err error) {
	err = db.WithSession(ctx, budget, func(s *session) error {
		connections, err := s.Record(ctx, "SELECT 1"+statusSQL)
		if err == nil {
			err = db.Identify(ctx, s)
		}
		if err != nil {
			return err
		}
		role, err := readRole(ctx, s)
		if err != nil {
			return err
		}
		report.Pass("connected to %s as %s", s.Identity.Version, s.Identity.User)
		testVersion(&report, s.Identity.Version)
		testRole(&report, role, s.Identity.ReadOnly)
		s.Options().TestRoom(&report, connections.Number("connected")-1, connections.Number("allowed"))
		return nil
	})
	if refusesSettings(err) {
		return checks.Report{{Level: checks.Failure, Text: err.Error(), Fix: "correct mysql.dsn"}}, nil
	}
	return report, err
}

// testVersion fails a server that lacks SQL which Levee sends. Early releases of
// MySQL 8.0 also misplace a TIMESTAMP in the hour that is repeated after summer time.
func testVersion(r *checks.Report, version string) {
	name, needed, tested, fix := "MySQL "+version, []int{8, 0, 26}, []int{8, 0, 33}, "upgrade to MySQL 8.0.33 or later"
	if strings.Contains(version, "MariaDB") {
		name, needed, tested, fix = version, []int{10, 6}, []int{10, 11}, "upgrade to MariaDB 10.11 or later"
	}
	switch {
	case checks.OlderThan(version, needed...):
		r.Add(checks.Failure, name+" is too old", fix)
	case checks.OlderThan(version, tested...):
		r.Add(checks.Warning, "Levee is not tested with "+name, fix)
	}
}

func testRole(r *checks.Report, role replicationRole, isReadOnly bool) {
	const (
		harm = ": it shows none of the primary's changes in progress, so old rows can be cached"
		fix  = "point mysql.dsn at the primary"
	)
	switch {
	case role.isReplica && (isReadOnly || role.onlyFollows):
		r.Add(checks.Failure, "the server is a replica"+harm, fix)
	case isReadOnly:
		r.Add(checks.Failure, "the server is read-only, so Levee takes it for a replica"+harm, fix)
	case role.isReplica:
		r.Add(checks.Warning, "the server replicates from another, and shows no change that is in progress there", fix)
	case role.isHidden:
		r.Pass("the server is writable, as a primary is (this user may not ask whether it replicates)")
	default:
		r.Pass("the server is a primary")
	}
}

// A replicationRole says whether a server replicates from another.
type replicationRole struct {
	// isHidden is set if the user lacks the privilege to read the replication status.
	isReplica, isHidden bool
	// onlyFollows is set if the server is now copying all of another, and is not known
	// to have a replica of its own. Each of two primaries would have one.
	onlyFollows bool
}

func readRole(ctx context.Context, s *session) (replicationRole, error) {
	if isMariaDB(s.Identity) {
		if role, err := readMariaDBRole(ctx, s); err != nil || role.isReplica {
			return role, err
		}
	}
	source, err := s.Record(ctx, "SHOW REPLICA STATUS")
	role := replicationRole{isReplica: source != nil, isHidden: isRefusal(err) && !isMariaDB(s.Identity)}
	filters := source["Replicate_Do_DB"] + source["Replicate_Do_Table"] + source["Replicate_Wild_Do_Table"] +
		source["Replicate_Ignore_DB"] + source["Replicate_Wild_Ignore_Table"]
	if source["Replica_IO_Running"] == "Yes" && filters == "" {
		var replica record
		replica, err = s.Record(ctx, "SHOW REPLICAS")
		role.onlyFollows = replica == nil
	}
	return role, unlessRefused(err)
}

// readMariaDBRole goes by counters that every user may read. They miss a replica that is stopped.
func readMariaDBRole(ctx context.Context, s *session) (role replicationRole, err error) {
	const counter = "(SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = '%s')"
	rec, err := s.Record(ctx, fmt.Sprintf("SELECT "+counter+" AS sources, "+counter+" AS replicas,"+
		" CONCAT_WS('', @@replicate_do_db, @@replicate_do_table, @@replicate_wild_do_table, @@replicate_ignore_db, @@replicate_wild_ignore_table) AS filters", "SLAVES_RUNNING", "SLAVES_CONNECTED"))
	return replicationRole{isReplica: rec.Number("sources") > 0, onlyFollows: rec["replicas"] == "0" && rec["filters"] == ""}, err
}

// refusesSettings reports whether err is the server's answer to what mysql.dsn and
// mysql.tls say, rather than its absence or a passing state.
func refusesSettings(err error) bool {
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

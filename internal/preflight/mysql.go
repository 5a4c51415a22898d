package preflight

import (
	"context"
	"fmt"
	"strings"

	"levee/backend"
	"levee/backend/mysql"
	"levee/config"
)

// MySQL tests the server behind mysql.dsn. It fails only if that does not answer.
func MySQL(ctx context.Context, db *mysql.DB, budget backend.Budget, cfg config.Database) (Report, error) {
	server, err := db.Status(ctx, budget)
	if mysql.RefusesSettings(err) {
		return Report{{Failure, err.Error(), "correct mysql.dsn"}}, nil
	}
	if err != nil {
		return nil, err
	}
	var r Report
	r.pass("connected to %s as %s", server.Version, server.User)
	r.testMySQLVersion(server.Version)
	r.testMySQLRole(server)
	r.testMySQLRoom(server, cfg)
	return r, nil
}

// testMySQLVersion fails a server that lacks SQL which Levee sends. Early releases of
// MySQL 8.0 also misplace a TIMESTAMP in the hour that is repeated after summer time.
func (r *Report) testMySQLVersion(version string) {
	name, needed, tested, fix := "MySQL "+version, []int{8, 0, 26}, []int{8, 0, 33}, "upgrade to MySQL 8.0.33 or later"
	if strings.Contains(version, "MariaDB") {
		name, needed, tested, fix = version, []int{10, 6}, []int{10, 11}, "upgrade to MariaDB 10.11 or later"
	}
	switch {
	case olderThan(version, needed...):
		r.add(Failure, name+" is too old", fix)
	case olderThan(version, tested...):
		r.add(Warning, "Levee is not tested with "+name, fix)
	}
}

// idleConns is what an idle instance holds: one connection for the binlog, and one for the rest.
const idleConns = 2

func (r *Report) testMySQLRoom(server mysql.Status, cfg config.Database) {
	others := server.Connected - 1
	room := max(0, mysql.ShareOf(server.MaxConnections)-others)
	text := fmt.Sprintf("%d of the server's %d connections are in use, so it has room for %d more instances that are idle, or %d at mysql.max_conns",
		others, server.MaxConnections, room/idleConns, room/cfg.MaxConns)
	if room < cfg.MaxConns {
		r.add(Warning, text, "raise max_connections; Levee leaves the application the last fifth, and misses wait meanwhile")
	} else {
		r.pass("%s", text)
	}
}

func (r *Report) testMySQLRole(server mysql.Status) {
	const (
		harm = ": it shows none of the primary's changes in progress, so old rows can be cached"
		fix  = "point mysql.dsn at the primary"
	)
	switch {
	case server.Replica && (server.ReadOnly || server.OnlyFollows):
		r.add(Failure, "the server is a replica"+harm, fix)
	case server.ReadOnly:
		r.add(Failure, "the server is read-only, so Levee takes it for a replica"+harm, fix)
	case server.Replica:
		r.add(Warning, "the server replicates from another, and shows no change that is in progress there", fix)
	case server.RoleHidden:
		r.pass("the server is writable, as a primary is (this user may not ask whether it replicates)")
	default:
		r.pass("the server is a primary")
	}
}

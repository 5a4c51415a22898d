package main

import (
	"context"
	"database/sql"
	"fmt"

	"levee/test/testserver"
)

// An sqlServer is an empty database of either kind, for the suites that run on both. Its user may
// update the tables, and follow their changes.
type sqlServer struct {
	// title ends the suite's title. section and logSetting are Levee's, and driver is the application's.
	title, section, logSetting, driver string

	admin  *sql.DB
	addr   string
	dsnVia func(addr string) string
	// appParameters follow the DSN, so that a statement takes the application one round trip.
	appParameters string
	// analyse takes a table, and readies it to be read. countSQL selects a name, and how many statements the server has run.
	analyse, countSQL string
	// increment adds one to a row's version, and returns the new one.
	increment func(ctx context.Context, app *sql.DB, table string, id int) (int64, error)
}

// A startSQL starts a server with a cache that holds every table.
type startSQL func(*lab) (sqlServer, error)

func onMySQL(l *lab) (sqlServer, error) {
	db, err := l.startMySQL("--innodb-buffer-pool-size=1G")
	if err != nil {
		return sqlServer{}, err
	}
	_, err = db.Admin.Exec("GRANT UPDATE, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + db.Name)
	return sqlServer{
		section: "mysql", logSetting: "binlog", driver: "mysql", admin: db.Admin, addr: db.Server.Addr, dsnVia: db.DSNVia,
		analyse: "ANALYZE TABLE %s", countSQL: "SHOW GLOBAL STATUS LIKE 'Questions'",
		increment: func(ctx context.Context, app *sql.DB, table string, id int) (int64, error) {
			result, err := app.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET version = LAST_INSERT_ID(version + 1) WHERE id = %d", table, id))
			if err != nil {
				return 0, err
			}
			return result.LastInsertId()
		},
	}, err
}

// onPostgres leaves the server's processor time uncounted, since each of its sessions is a process.
func onPostgres(l *lab) (sqlServer, error) {
	server, err := testserver.StartPostgres("shared_buffers=1GB", "shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track_utility=off")
	if err != nil {
		return sqlServer{}, err
	}
	l.closers = append(l.closers, server.Close)
	db, err := server.CreateDatabase()
	if err != nil {
		return sqlServer{}, err
	}
	l.closers = append(l.closers, db.Close)
	_, err = db.Admin.Exec(fmt.Sprintf("CREATE EXTENSION pg_stat_statements; ALTER ROLE %[1]s REPLICATION; CREATE PUBLICATION levee FOR ALL TABLES;"+
		" ALTER DEFAULT PRIVILEGES GRANT UPDATE ON TABLES TO %[1]s", db.Name))
	return sqlServer{
		title: ", on PostgreSQL, whose processor time is not counted", section: "postgres", logSetting: "wal", driver: "pgx",
		admin: db.Admin, addr: server.Addr, dsnVia: db.DSNVia, appParameters: "?default_query_exec_mode=simple_protocol",
		analyse: "VACUUM ANALYZE %s", countSQL: "SELECT '', sum(calls) FROM pg_stat_statements(false)",
		increment: func(ctx context.Context, app *sql.DB, table string, id int) (version int64, err error) {
			err = app.QueryRowContext(ctx, fmt.Sprintf("UPDATE %s SET version = version + 1 WHERE id = %d RETURNING version", table, id)).Scan(&version)
			return version, err
		},
	}, err
}

// settings returns Levee's section for the server at addr, under a policy for its log.
func (s sqlServer) settings(addr, policy string) string {
	return fmt.Sprintf("%s: {dsn: %q, %s: %s}\n", s.section, s.dsnVia(addr), s.logSetting, policy)
}

func (s sqlServer) exec(ctx context.Context, statements ...string) (err error) {
	for i := 0; i < len(statements) && err == nil; i++ {
		_, err = s.admin.ExecContext(ctx, statements[i])
	}
	return err
}

func (s sqlServer) statements(ctx context.Context) (n int, err error) {
	err = s.admin.QueryRowContext(ctx, s.countSQL).Scan(new(string), &n)
	return n, err
}

// withServer gives a suite its kind of database.
func withServer(start startSQL, suite func(context.Context, *lab, sqlServer) (comparison, error)) func(context.Context, *lab) (comparison, error) {
	return func(ctx context.Context, l *lab) (comparison, error) {
		db, err := start(l)
		if err != nil {
			return comparison{}, err
		}
		c, err := suite(ctx, l, db)
		c.title += db.title
		return c, err
	}
}

package postgres

import (
	"context"
	"database/sql/driver"

	"levee/backend/sqlsource"
	"levee/backend/value"
)

// This file, Classify and Describe make a DB an sqlsource.Driver.

type (
	session = sqlsource.Session
	record  = sqlsource.Record
)

// Connect implements sqlsource.Driver.
func (db *DB) Connect(ctx context.Context, login sqlsource.Login) (sqlsource.Conn, error) {
	c, err := dial(ctx, withLogin(db.address, login), "postgres.dsn")
	if err != nil {
		return nil, err
	}
	return conn{c, db}, nil
}

// Validate implements sqlsource.Driver. Only planning a statement checks its grants.
func (*DB) Validate(ctx context.Context, s *session, sql string) error {
	return s.Exec(ctx, "EXPLAIN (COSTS OFF) "+inline(sqlsource.SQL(sql)))
}

// serverNameSQL tells databases, servers and their runs apart. Recovering from a session's crash keeps the
// start time, but resets the statistics. A standby keeps its name when it is promoted, but Levee has not used it before.
const serverNameSQL = "concat_ws('/', current_database(), current_setting('port')," +
	" extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()), extract(epoch FROM pg_postmaster_start_time()))"

// Identify implements sqlsource.Driver.
func (*DB) Identify(ctx context.Context, s *session) error {
	rec, err := s.Record(ctx, "SELECT "+serverNameSQL+` AS name, split_part(current_setting('server_version'), ' ', 1) AS version,
		current_user AS role, pg_is_in_recovery() AS standby,
		(SELECT sum(pg_stat_get_db_numbackends(oid)) FROM pg_database) AS connected,
		current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int AS allowed`)
	if err != nil {
		return err
	}
	s.Identity = sqlsource.ServerInfo{
		Name: rec["name"], Version: rec["version"], User: rec["role"], ReadOnly: isTrue(rec["standby"]),
		Connected: rec.Number("connected"), MaxConnections: rec.Number("allowed"),
	}
	return nil
}

// isTrue reads a boolean in a record. NULL is false.
func isTrue(text string) bool { return text == "1" }

// ColumnsOf implements sqlsource.Driver.
func (*DB) ColumnsOf(result driver.Rows) []value.Column { return result.(*rows).columns }

// collect returns a reader that appends a result's rows to records.
func collect(records *[]record) func(sqlsource.Result) error {
	return func(r sqlsource.Result) error {
		return r.EachRecord(func(rec record) { *records = append(*records, rec) })
	}
}

package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"levee/backend"
	"levee/backend/checks"
)

// Preflight implements backend.Database.
func (db *DB) Preflight(ctx context.Context, budget backend.Budget) (report checks.Report, err error) {
	err = db.WithSession(ctx, budget, func(s *session) error {
		rec, err := s.Record(ctx, "SELECT current_setting('server_encoding') AS encoding, current_setting('server_version_num') AS version,"+
			" has_table_privilege('pg_locks', 'SELECT') AND has_function_privilege('pg_lock_status()', 'EXECUTE') AS sees_locks")
		if err == nil {
			err = db.Identify(ctx, s)
		}
		if err != nil {
			return err
		}
		server := s.Identity
		report.Pass("connected to PostgreSQL %s as %s", server.Version, server.User)
		if rec.Number("version") < 150000 {
			report.Add(checks.Failure, "PostgreSQL "+server.Version+" is too old", "upgrade to PostgreSQL 15 or later")
		}
		if rec["encoding"] != "UTF8" {
			report.Add(checks.Failure, "the database's encoding is "+rec["encoding"]+", so one key with another character would fail the loads of others", "use a database in UTF8")
		}
		if !isTrue(rec["sees_locks"]) {
			report.Add(checks.Failure, "the user may not read pg_locks, which shows the changes in progress",
				fmt.Sprintf("run GRANT SELECT ON pg_locks TO %[1]s; GRANT EXECUTE ON FUNCTION pg_lock_status() TO %[1]s", quoteIfNeeded(server.User)))
		}
		if server.ReadOnly {
			report.Add(checks.Failure, "the server is a standby: it shows none of the primary's changes in progress, so old rows can be cached", "point postgres.dsn at the primary")
		} else {
			report.Pass("the server is a primary")
		}
		s.Options().TestRoom(&report, server.Connected-1, server.MaxConnections)
		return nil
	})
	_, isDistrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if f := classify(err); f.BadLogin || f.Refused || codeOf(err) == unknownDatabase || isDistrusted {
		return checks.Report{{Level: checks.Failure, Text: err.Error(), Fix: "correct postgres.dsn"}}, nil
	}
	return report, err
}

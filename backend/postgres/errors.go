package postgres

import (
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"levee/backend/sqlsource"
)

// The server's SQLSTATE codes.
const (
	notNullViolation    = "23502"
	foreignKeyViolation = "23503"
	uniqueViolation     = "23505"
	checkViolation      = "23514"
	readOnlyTransaction = "25006"
	unknownDatabase     = "3D000"
	deadlock            = "40P01"
	notAllowed          = "42501"
	notReady            = "55000"
	lockNotAvailable    = "55P03"
	cancelled           = "57014"
)

// serverError returns nil for an error that the server did not send.
func serverError(err error) *pgconn.PgError {
	e, _ := errors.AsType[*pgconn.PgError](err)
	return e
}

func codeOf(err error) string {
	if e := serverError(err); e != nil {
		return e.Code
	}
	return ""
}

// Classify implements sqlsource.Driver.
func (*DB) Classify(err error) sqlsource.Failure { return classify(err) }

func classify(err error) sqlsource.Failure {
	e := serverError(err)
	if e == nil {
		return sqlsource.Failure{}
	}
	code, class := e.Code, e.Code[:min(2, len(e.Code))]
	isBadValue := class == "21" || class == "22" || class == "P0" // the last is what a function raises
	return sqlsource.Failure{
		FromServer: true,
		Refused:    isBadValue || slices.Contains([]string{"0A", "23", "3F", "42"}, class) || code == notReady || code == readOnlyTransaction,
		// A policy on rows has the same code as a missing grant.
		Denied: code == notAllowed && e.Routine != "check_enable_rls",
		// The last two come of a column that has changed its type, and of a table that is now a view.
		UnknownName: slices.Contains([]string{"42703", "42P01", "42704", "42883", "42809"}, code),
		Locked:      code == lockNotAvailable || code == deadlock,
		Deadlock:    code == deadlock,
		BadValue:    isBadValue,
		Duplicate:   code == uniqueViolation,
		BadLogin:    class == "28",
		TimedOut:    code == cancelled,
	}
}

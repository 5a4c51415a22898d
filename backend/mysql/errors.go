package mysql

import (
	"errors"

	"levee/backend/sqlsource"

	mysqldriver "github.com/go-sql-driver/mysql"
)

// The server's error numbers.
const (
	erDatabaseDenied         = 1044
	erAccessDenied           = 1045
	erUnknownDatabase        = 1049
	erUnknownColumn          = 1054
	erDuplicate              = 1062
	erTableDenied            = 1142
	erColumnDenied           = 1143
	erUnknownTable           = 1146
	erUnknownIndex           = 1176
	erLockWaitTimeout        = 1205
	erDeadlock               = 1213
	erNoParent               = 1216
	erHasChild               = 1217
	erNeedsPrivilege         = 1227
	erReadOnly               = 1290
	erHasChildNamed          = 1451
	erNoParentNamed          = 1452
	erStatementFormat        = 1665
	erAccessDeniedNoPassword = 1698
	erStatementTimeout       = 1969
	erQueryTimeout           = 3024
	erLockNowait             = 3572
)

// errorNumber returns 0 for an error that the server did not send.
func errorNumber(err error) uint16 {
	if e, ok := errors.AsType[*mysqldriver.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

// Classify implements sqlsource.Driver.
func (*DB) Classify(err error) sqlsource.Failure { return classify(err) }

func classify(err error) sqlsource.Failure {
	e, ok := errors.AsType[*mysqldriver.MySQLError](err)
	if !ok {
		return sqlsource.Failure{}
	}
	n, class := e.Number, string(e.SQLState[:2])
	f := sqlsource.Failure{
		FromServer:  true,
		Refused:     class == "42" || class == "21" || class == "22" || class == "23" || class == "3D",
		Denied:      n == erTableDenied || n == erColumnDenied || n == erDatabaseDenied,
		UnknownName: n == erUnknownColumn || n == erUnknownIndex || n == erUnknownTable,
		Locked:      n == erLockNowait || n == erLockWaitTimeout || n == erDeadlock,
		Deadlock:    n == erDeadlock,
		BadValue:    class == "21" || class == "22",
		Duplicate:   n == erDuplicate,
		BadLogin:    n == erAccessDenied || n == erAccessDeniedNoPassword,
		TimedOut:    n == erStatementTimeout || n == erQueryTimeout,
		ReadOnly:    n == erReadOnly,
	}
	switch n {
	case 1203, 1226, 1461: // limits on connections, statements and prepared statements
		f.Refused = false
	case 1111, 1191, 1221, 1267, 1270, 1271, 1273, 1353, 1356, 1449, 3028, 3029, 3065, 3593, 3594: // mistakes that have no SQLSTATE class
		f.Refused = true
	}
	return f
}

// mayBeAboutRows reports whether the server has failed a statement that might succeed on other rows.
func mayBeAboutRows(err error) bool {
	f := classify(err)
	return f.BadValue || (f.FromServer && !f.Refused && !f.TimedOut && !f.Locked)
}

func isRefusal(err error) bool { return classify(err).Refused }

// unlessRefused drops the error of a statement that Levee can do without, if the user may not run it.
func unlessRefused(err error) error {
	if isRefusal(err) {
		return nil
	}
	return err
}

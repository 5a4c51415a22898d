package mysql

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/hbollon/go-edlib"

	"levee/backend"
	"levee/config"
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

var errCutShort = errors.New("the query ran until the server's time limit")

// errorNumber returns 0 for an error that the server did not send.
func errorNumber(err error) uint16 {
	if e, ok := errors.AsType[*mysqldriver.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

func isLocked(err error) bool {
	n := errorNumber(err)
	return n == erLockNowait || n == erLockWaitTimeout || n == erDeadlock
}

func isTimeout(err error) bool {
	n := errorNumber(err)
	return n == erStatementTimeout || n == erQueryTimeout || errors.Is(err, errCutShort)
}

// isAboutValues reports whether a statement has failed on what some row holds.
func isAboutValues(err error) bool {
	e, ok := errors.AsType[*mysqldriver.MySQLError](err)
	return ok && (string(e.SQLState[:2]) == "21" || string(e.SQLState[:2]) == "22")
}

// mayBeAboutRows reports whether the server has failed a statement that might succeed on other rows.
func mayBeAboutRows(err error) bool {
	return isAboutValues(err) || (errorNumber(err) != 0 && !isRefusal(err) && !isTimeout(err) && !isLocked(err))
}

func isDenied(err error) bool {
	n := errorNumber(err)
	return n == erTableDenied || n == erColumnDenied || n == erDatabaseDenied
}

// isRefusal reports whether the server rejected a statement for what it says,
// so that sending it again would not help.
func isRefusal(err error) bool {
	e, ok := errors.AsType[*mysqldriver.MySQLError](err)
	if !ok {
		return false
	}
	switch e.Number {
	case 1203, 1226, 1461: // limits on connections, statements and prepared statements
		return false
	case 1111, 1191, 1221, 1267, 1270, 1271, 1273, 1353, 1356, 1449, 3028, 3029, 3065, 3593, 3594: // mistakes that have no SQLSTATE class
		return true
	}
	class := string(e.SQLState[:2])
	return class == "42" || class == "21" || class == "22" || class == "23" || class == "3D"
}

func ruleError(rule *config.Rule, setting, format string, args ...any) error {
	return &backend.RuleError{Rule: rule.Name, Setting: setting, Problem: fmt.Sprintf(format, args...)}
}

func isRuleError(err error) bool {
	_, is := errors.AsType[*backend.RuleError](err)
	return is
}

// asRuleError turns the server's refusal of a rule's SQL into a RuleError.
func asRuleError(rule *config.Rule, setting string, err error) error {
	switch {
	case isDenied(err):
		return ruleError(rule, setting, "check the name, and GRANT SELECT on it to the user in mysql.dsn: %v", err)
	case isRefusal(err):
		return ruleError(rule, setting, "MySQL refuses it: %v", err)
	default:
		return err
	}
}

// suggest names the candidate nearest to a misspelt name, and lists them all.
func suggest(name, plural string, candidates []string) string {
	if len(candidates) == 0 {
		return "the user in mysql.dsn sees no " + plural
	}
	hint, best := "", utf8.RuneCountInString(name)/3+2
	for _, candidate := range candidates {
		if d := edlib.OSADamerauLevenshteinDistance(strings.ToLower(name), strings.ToLower(candidate)); d < best {
			hint, best = "did you mean "+candidate+"? ", d
		}
	}
	const maxListed = 60
	if len(candidates) > maxListed {
		candidates = append(candidates[:maxListed:maxListed], "...")
	}
	return hint + "the " + plural + " are " + strings.Join(candidates, ", ")
}

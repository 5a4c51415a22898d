package mysql

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"levee/backend"
)

// An order holds back the queued writes that a foreign key ties to an earlier write
// of another rule. A nil order holds back none.
type order struct {
	mustWait  backend.MustWait
	referrers referrers
}

// A waitError says that the write at a position has to wait, with all that follow.
type waitError struct{ position int }

func (waitError) Error() string { return "the write has to wait for another rule's" }

// errTooEarly is why some changes cannot be applied together: one has to wait.
var errTooEarly = errors.New("a column that foreign keys refer to would change too early")

// holdsRejected reports whether a write that failed for cause has to wait, where
// it would otherwise be rejected.
func (o *order) holdsRejected(position int, cause error) bool {
	switch errorNumber(cause) {
	case erNoParent, erNoParentNamed, erHasChild, erHasChildNamed:
		return o != nil && o.mustWait(position, tablesOfForeignKey(cause.Error()))
	}
	return errors.Is(cause, errTooEarly)
}

// holdsChange reports whether a write that changes a column has to wait. The server
// would accept it, and then refuse an earlier write that refers to the old value.
func (o *order) holdsChange(position int, column string) bool {
	if o == nil {
		return false
	}
	tables := o.referrers[strings.ToLower(column)]
	return tables != nil && o.mustWait(position, tables)
}

var foreignKeyMessage = regexp.MustCompile("\\(`[^`]+`\\.`([^`]+)`, CONSTRAINT .* REFERENCES (?:`[^`]+`\\.)?`([^`]+)` \\(")

// tablesOfForeignKey returns the child and the parent that a server's message
// names, or nil. It names none to a user who has no right to them.
func tablesOfForeignKey(message string) []string {
	if match := foreignKeyMessage.FindStringSubmatch(message); match != nil {
		return match[1:]
	}
	return nil
}

// referrers has, for each column's name in lower case, the tables whose foreign
// keys refer to it.
type referrers map[string][]string

// readReferrers looks in the table's own schema only, since MariaDB opens every
// table that it looks at.
func (t *table) readReferrers(ctx context.Context, s *session) (referrers, error) {
	records, err := s.records(ctx, slowSelect+`TABLE_NAME AS child, REFERENCED_COLUMN_NAME AS name FROM information_schema.KEY_COLUMN_USAGE
		WHERE TABLE_SCHEMA = ? AND REFERENCED_TABLE_SCHEMA = ? AND REFERENCED_TABLE_NAME = ?`, t.schema, t.schema, t.name)
	found := referrers{}
	for _, rec := range records {
		name := strings.ToLower(rec["name"])
		found[name] = append(found[name], rec["child"])
	}
	return found, err
}

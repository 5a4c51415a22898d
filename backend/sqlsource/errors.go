package sqlsource

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"

	"levee/backend"
	"levee/config"
)

// ErrSchemaChanged means that a result does not fit the Plan, which has to be made again.
var ErrSchemaChanged = errors.New("the table's columns have changed")

var errCutShort = errors.New("the query ran until the server's time limit")

func (db *DB) classify(err error) Failure {
	if err == nil {
		return Failure{}
	}
	f := db.driver.Classify(err)
	f.TimedOut = f.TimedOut || errors.Is(err, errCutShort)
	return f
}

// markStatementError wraps an error that concerns one statement, and not the database's health.
func (db *DB) markStatementError(err error) error {
	_, isRuleError := errors.AsType[*backend.RuleError](err)
	if isRuleError || db.classify(err).Refused {
		return fmt.Errorf("%w: %w", backend.ErrStatement, err)
	}
	return err
}

// RuleError returns a *backend.RuleError about one of a rule's settings.
func RuleError(rule *config.Rule, setting, format string, args ...any) error {
	return &backend.RuleError{Rule: rule.Name, Setting: setting, Problem: fmt.Sprintf(format, args...)}
}

// AsRuleError turns the server's refusal of a rule's SQL into a RuleError. It leaves other errors as they are.
func (s *Session) AsRuleError(rule *config.Rule, setting string, err error) error {
	switch f := s.Classify(err); {
	case f.Denied:
		return RuleError(rule, setting, "check the name, and GRANT SELECT on it to the user in %s: %v", s.db.opts.DSNSetting(), err)
	case f.Refused:
		return RuleError(rule, setting, "%s refuses it: %v", s.db.opts.Product, err)
	}
	return err
}

// Suggest names the candidate nearest to a misspelt name, and lists them all.
func (o *Options) Suggest(name, plural string, candidates []string) string {
	if len(candidates) == 0 {
		return "the user in " + o.DSNSetting() + " sees no " + plural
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

package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"

	"levee/backend"
	"levee/backend/mysql/sqltoken"
	"levee/config"
)

// maxLookedUp bounds the IDs that one changed row reaches.
const maxLookedUp = 10_000

// A lookup is the keys of an entry in also_reads, ready to prepare.
type lookup struct {
	rule *config.Rule
	sql  string
	// columns has the changed row's column behind each bound value.
	columns []key
}

func newLookup(rule *config.Rule, dependency config.Dependency, d definition, srv *server) (*lookup, error) {
	fail := func(format string, args ...any) (*lookup, error) {
		return nil, ruleError(rule, "also_reads", "the keys of %s: %s", dependency.Table, fmt.Sprintf(format, args...))
	}
	tokens, err := tokenise(strings.TrimRight(dependency.Keys, "; \t\r\n"), srv)
	if err != nil {
		return fail("%v", err)
	}
	l := &lookup{rule: rule}
	var text strings.Builder
	for _, t := range tokens {
		if t.Kind == sqltoken.Placeholder {
			place := d.place(t.Text[1:])
			if place < 0 {
				return fail("%s is no column of that table", t.Text)
			}
			c := d.columns[place]
			k, fits := newKey(column{name: c["Field"], sqlType: c["Type"], collation: c["Collation"]})
			if !fits {
				return fail("%s is %s, which a key cannot be", t.Text, c["Type"])
			}
			l.columns, t.Text = append(l.columns, k), " "+k.param
		}
		text.WriteString(t.Space + t.Text)
	}
	if l.columns == nil {
		return fail("it uses no column of the changed row; write one as :name")
	}
	// As a derived table, it can be nothing but one SELECT.
	l.sql = fmt.Sprintf("SELECT * FROM (%s) AS reached LIMIT %d", text.String(), maxLookedUp+1)
	return l, nil
}

func (l *lookup) columnNames() (names []string) {
	for _, k := range l.columns {
		names = append(names, k.Name)
	}
	return names
}

// run takes a value for each of the columns. Without any, it only has the statement checked.
func (l *lookup) run(ctx context.Context, s *session, values backend.ID) (ids []backend.ID, err error) {
	args := make([]driver.Value, len(l.columns))
	for i, value := range values {
		args[i] = l.columns[i].arg(value)
	}
	err = s.query(ctx, l.sql, args, func(r result) error {
		return r.eachID(l.rule, l.rule.KeyColumns(), "also_reads", func(parts [][]byte) {
			id := make(backend.ID, len(parts))
			for i, part := range parts {
				id[i] = string(part)
			}
			ids = append(ids, id)
		})
	})
	if len(ids) > maxLookedUp {
		return nil, fmt.Errorf("a changed row reaches more than %d keys", maxLookedUp)
	}
	return ids, err
}

// checkDependencies makes sure that the tables in also_reads exist, and that their keys fit.
func checkDependencies(ctx context.Context, s *session, srv *server, rule *config.Rule) error {
	for _, dependency := range rule.AlsoReads {
		d, err := readDefinition(ctx, s, tableNamed(dependency.Table, srv.database))
		if err != nil {
			return err
		}
		if d.columns == nil {
			return ruleError(rule, "also_reads", "%s is no base table that the user in mysql.dsn may SELECT from; check its name and the grant", dependency.Table)
		}
		for _, column := range dependency.Key {
			if d.place(column) < 0 {
				return ruleError(rule, "also_reads", "%s has no column %s", dependency.Table, column)
			}
		}
		if dependency.Keys == "" {
			continue
		}
		l, err := newLookup(rule, dependency, d, srv)
		if err == nil {
			_, err = l.run(ctx, s, nil)
		}
		if err != nil {
			return asRuleError(rule, "also_reads", err)
		}
	}
	return nil
}

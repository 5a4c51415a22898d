package sqlsource

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/value"
	"levee/config"
)

// This file runs the two settings whose SQL selects IDs: warm, and the keys of also_reads.

// maxLookedUp bounds the IDs that one changed row reaches.
const maxLookedUp = 10_000

// A Lookup is the keys query of an entry in also_reads. It finds the IDs that a changed row affects.
type Lookup struct {
	// Columns has the changed row's column behind each bound value.
	Columns Keys

	syntax Syntax
	rule   *config.Rule
	sql    string
}

// NewLookup takes the columns of the dependency's table.
func NewLookup(syntax Syntax, rule *config.Rule, dependency config.Dependency, columns Columns) (*Lookup, error) {
	fail := func(format string, args ...any) (*Lookup, error) {
		return nil, RuleError(rule, "also_reads", "the keys of %s: %s", dependency.Table, fmt.Sprintf(format, args...))
	}
	tokens, err := syntax.Tokenise(strings.TrimRight(dependency.Keys, "; \t\r\n"))
	if err != nil {
		return fail("%v", err)
	}
	f, l := Analyse(tokens, ""), &Lookup{syntax: syntax, rule: rule}
	if f.firstKeyword(";", "?") != "" {
		return fail("%v", errNotOneSelect)
	}
	for _, name := range f.placeholders {
		c, found := columns.Find(name)
		if !found {
			return fail(":%s is no column of that table", name)
		}
		k, err := syntax.NewKey(c, config.IDCheck{})
		if err != nil {
			return fail(":%s is %s, which a key cannot be", name, c.SQLType)
		}
		l.Columns = append(l.Columns, k)
	}
	if l.Columns == nil {
		return fail("it uses no column of the changed row; write one as :name")
	}
	// As a derived table, the text can be nothing but one SELECT.
	l.sql = fmt.Sprintf("SELECT * FROM (%s) AS reached LIMIT %d", f.text(l.Columns), maxLookedUp+1)
	return l, nil
}

// On returns a function that takes a value for each of Columns, and gives the lookup of that row in db.
func (l *Lookup) On(db *DB) func(values backend.ID) backend.Lookup {
	return func(values backend.ID) backend.Lookup {
		return func(ctx context.Context, budget backend.Budget) (ids []backend.ID, err error) {
			err = db.WithPrimary(ctx, budget, func(s *Session) error {
				s.ServerLimit = db.opts.Timeout
				ids, err = l.run(ctx, s, values)
				return err
			})
			return ids, err
		}
	}
}

// run binds NULLs if values is nil, which only has the server check the statement.
func (l *Lookup) run(ctx context.Context, s *Session, values backend.ID) (ids []backend.ID, err error) {
	args := make([]driver.Value, len(l.Columns))
	for i, text := range values {
		args[i] = l.Columns[i].arg(text)
	}
	err = s.Query(ctx, SQL(l.syntax.Inline(SQL(l.sql, args...))), func(r Result) error {
		return r.eachID(l.rule, l.rule.KeyColumns(), "also_reads", func(parts [][]byte) {
			ids = append(ids, Map(parts, func(part []byte) string { return string(part) }))
		})
	})
	if len(ids) > maxLookedUp {
		return nil, fmt.Errorf("a changed row reaches more than %d keys", maxLookedUp)
	}
	return ids, err
}

// CheckDependency makes sure that an entry in also_reads fits the columns of its table.
// columns is nil unless that is a base table that the user may read.
func (p *Plan) CheckDependency(ctx context.Context, s *Session, dependency config.Dependency, columns Columns) error {
	if len(columns) == 0 {
		return RuleError(p.Rule, "also_reads", "%s is no base table that the user in %s may SELECT from; check its name and the grant", dependency.Table, p.opts.DSNSetting())
	}
	for _, name := range dependency.Key {
		if _, found := columns.Find(name); !found {
			return RuleError(p.Rule, "also_reads", "%s has no column %s", dependency.Table, name)
		}
	}
	if dependency.Keys == "" {
		return nil
	}
	l, err := NewLookup(p.Dialect, p.Rule, dependency, columns)
	if err == nil {
		_, err = l.run(ctx, s, nil)
	}
	return s.AsRuleError(p.Rule, "also_reads", err)
}

// Listed visits up to limit of the IDs that the rule's warm query selects.
func (src *Source) Listed(ctx context.Context, budget backend.Budget, limit int, visit func(parts [][]byte)) error {
	return src.WithPlan(ctx, budget, "list the warm IDs of", func(s *Session, p *Plan) error { return p.listed(ctx, s, limit, visit) })
}

func (p *Plan) listed(ctx context.Context, s *Session, limit int, visit func(parts [][]byte)) error {
	sql := p.WithTimeLimit(SlowLimit, "SELECT * FROM ("+strings.TrimRight(p.Rule.Warm, "; \t\r\n")+"\n) AS warm LIMIT ?")
	return s.Query(ctx, SQL(sql, int64(limit)), func(r Result) error { return r.eachID(p.Rule, p.Rule.Key.Names(), "warm", visit) })
}

func (p *Plan) tryWarm(ctx context.Context, s *Session) error {
	if p.Rule.Warm == "" {
		return nil
	}
	return s.AsRuleError(p.Rule, "warm", p.listed(ctx, s, 0, nil))
}

// eachID visits the ID in each row. It takes the parts by name if the result has all the names, and
// otherwise in order. setting is where the statement comes from.
func (r Result) eachID(rule *config.Rule, names []string, setting string, visit func(parts [][]byte)) error {
	places := Map(names, func(name string) int { return catalog.IndexFold(namesOf(r.Columns), name) })
	if slices.Contains(places, -1) {
		if len(r.Columns) != len(names) {
			return RuleError(rule, setting, "must select the key's columns: %s", strings.Join(names, ", "))
		}
		for n := range places {
			places[n] = n
		}
	}
	keys := make(Keys, len(names))
	for n, name := range names {
		keys[n] = Key{UUID: UUIDColumn{Format: rule.IDs[name].Format}, Folds: rule.IDs[name].Collated}
		if r.Columns[places[n]].Type != value.Number {
			keys[n].Kind = backend.Text
		}
	}
	parts := make([][]byte, len(places))
	return r.Each(func(row []driver.Value) {
		for n, place := range places {
			if row[place] == nil {
				return
			}
			parts[n] = keys[n].AppendPart(parts[n][:0], row[place])
		}
		visit(parts)
	})
}

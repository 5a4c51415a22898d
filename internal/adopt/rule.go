package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/bloomidx"
	"levee/config"
	"levee/guard"
	"levee/internal/adopt/infer"
	"levee/internal/preflight"
)

// A boundRule is a rule that fits the schema.
type boundRule struct {
	*config.Rule
	source catalog.Source
}

func (c *checker) checkRule(ctx context.Context, rule *config.Rule) {
	if rule.Mode == config.ModeBypass {
		c.pass("switched off by mode: bypass")
		return
	}
	source, err := c.db.Inspect(ctx, backend.Unlimited{}, *rule)
	if err == nil {
		err = guard.CheckKeys(ctx, backend.Unlimited{}, rule, source)
	}
	if wrong, ok := errors.AsType[*backend.RuleError](err); ok {
		c.fail(explain(wrong), "")
		return
	} else if err != nil {
		c.fail(err.Error(), c.databaseFix())
		return
	}
	b := boundRule{rule, source}
	c.pass("the key, columns and grants fit table %s", rule.Table)
	for _, other := range c.bound {
		if key, ok := rule.Key.Overlap(other.Key, source.Shape().Integers(rule), other.source.Shape().Integers(other.Rule)); ok && rule.DB == other.DB {
			c.fail(fmt.Sprintf("the key %q would also belong to rule %s", key, other.Name), "give one of them another prefix")
		}
	}
	c.bound = append(c.bound, b)
	c.rules = append(c.rules, *rule)
	c.checkCase(b)
	checkValues := c.checkValues
	if rule.FilledByClient() {
		c.checkIndexedKey(ctx, b)
		checkValues = c.checkClientValues
	} else {
		c.checkProgress(b)
		c.checkSecrets(ctx, b)
		c.checkLoad(ctx, b)
	}
	c.checkMemory(ctx, b)
	if c.server == nil {
		return
	}
	if report, err := preflight.Rule(ctx, c.server, *rule); c.passes(report, err, "check Redis's health, and run this again") {
		checkValues(ctx, b)
	}
}

func (c *checker) checkCase(b boundRule) {
	effect := "is absent"
	if b.FilledByClient() && b.Absent.Reply == nil {
		effect = "is not deleted when the row changes"
	}
	for _, k := range b.source.Shape().Keys {
		if k.IgnoresCase {
			c.warn(fmt.Sprintf("column %q ignores case, and the rule does not: a key in another case than the row's %s", k.Name, effect),
				fmt.Sprintf("if the application relies on that, set ids: {%s: {match: collation}}", k.Name))
		}
	}
}

func (c *checker) checkProgress(b boundRule) {
	if b.Write != config.WriteBehind {
		return
	}
	if table, exists := b.source.ProgressTable(); exists {
		c.pass("applied writes are recorded in %s", table)
	} else {
		c.pass("levee serve may create %s, in which it records applied writes", table)
	}
}

func (c *checker) checkSecrets(ctx context.Context, b boundRule) {
	columns := b.Columns
	if b.Value.Column != "" {
		columns = []string{b.Value.Column}
	} else if slices.Contains(columns, "*") {
		table, err := c.db.TableOf(ctx, backend.Unlimited{}, *b.Rule)
		if err != nil {
			c.fail(err.Error(), c.databaseFix())
		}
		columns = table.ColumnNames()
	}
	for _, column := range columns {
		if infer.LooksSecret(column) {
			c.warn(fmt.Sprintf("column %q looks secret, and would be cached", column), "list only the columns that the application needs")
		}
	}
}

// checkLoad loads the table's first ID.
func (c *checker) checkLoad(ctx context.Context, b boundRule) {
	slowFix := "check the query and its indexes, or raise " + c.settings.Section() + ".timeout"
	ids, err := firstIDs(ctx, b.source)
	if err != nil {
		c.warn(err.Error(), slowFix)
		return
	}
	if ids == nil {
		c.warn("the table is empty, so no load was tried", "run this again when it has rows")
		return
	}
	access, err := b.source.PlanLoad(ctx, backend.Unlimited{}, ids[0])
	switch {
	case err != nil:
		c.warn(err.Error(), "for a view, GRANT SHOW VIEW on it and SELECT on its tables")
	case access.AddIndex != "":
		c.fail("each load reads the whole table", "run "+access.AddIndex)
	case access.Scanned != nil && len(b.KeyColumns()) == 0 && b.Limit == 0:
		c.pass("a load reads the whole table, since the key stands for all of it")
	case access.Scanned != nil:
		c.warn("each load reads all of "+strings.Join(access.Scanned, ", "), "index the columns that the query joins, filters and sorts by")
	default:
		c.pass("a load uses an index")
	}
	if err := loadRows(ctx, b.source, []sample{{id: ids[0]}}); err != nil {
		c.fail(err.Error(), slowFix)
	} else {
		c.pass("a load works, and locks no row")
	}
}

func (c *checker) checkMemory(ctx context.Context, b boundRule) {
	if !b.Index.Enabled {
		return
	}
	ids, err := b.source.Estimate(ctx, backend.Unlimited{})
	if err != nil {
		c.warn(err.Error(), c.databaseFix())
		return
	}
	bytes := bloomidx.Size(ids, b.Index.ErrorRate)
	size := fmt.Sprintf("%d KiB", bytes>>10)
	if bytes>>20 >= 10 {
		size = fmt.Sprintf("%d MiB", bytes>>20)
	}
	c.pass("the index of about %s takes %s, and twice that during a rebuild", count(ids, "ID"), size)
}

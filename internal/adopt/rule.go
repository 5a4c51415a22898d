package adopt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/mysql"
	"levee/bloomidx"
	"levee/config"
	"levee/guard/compare"
)

// A boundRule is a rule that fits the schema.
type boundRule struct {
	*config.Rule
	source backend.Source
}

// integers says which placeholders take only integers.
func (b boundRule) integers() (is []bool) {
	for _, column := range b.source.Shape().Keys {
		is = append(is, column.Kind == backend.Integer)
	}
	return is
}

func (c *checker) checkRule(ctx context.Context, rule *config.Rule) {
	if rule.Mode == config.ModeBypass {
		c.pass("switched off by mode: bypass")
		return
	}
	source, err := c.db.Bind(ctx, unlimited{}, *rule)
	if wrong, ok := errors.AsType[*backend.RuleError](err); ok {
		c.fail(wrong.Setting+": "+wrong.Problem, "")
		return
	} else if err != nil {
		c.fail(err.Error(), "check MySQL's health, and run this again")
		return
	}
	b := boundRule{rule, source}
	c.pass("the key, columns and grants fit table %s", rule.Table)
	for _, other := range c.bound {
		if key, ok := rule.Key.Overlap(other.Key, b.integers(), other.integers()); ok && rule.DB == other.DB {
			c.fail(fmt.Sprintf("the key %q would also belong to rule %s", key, other.Name), "give one of them another prefix")
		}
	}
	c.bound = append(c.bound, b)
	c.checkSecrets(ctx, b)
	c.checkLoad(ctx, b)
	c.checkMemory(ctx, b)
	if c.redis != nil && c.checkRights(ctx, b) {
		c.checkValues(ctx, b)
	}
}

func (c *checker) checkSecrets(ctx context.Context, b boundRule) {
	columns := b.Columns
	if b.Value.Column != "" {
		columns = []string{b.Value.Column}
	} else if slices.Contains(columns, "*") {
		outline, err := c.db.Outline(ctx, unlimited{}, *b.Rule)
		if err != nil {
			c.fail(err.Error(), "check MySQL's health, and run this again")
		}
		columns = outline.Columns
	}
	for _, column := range columns {
		if looksSecret(column) {
			c.warn(fmt.Sprintf("column %q looks secret, and would be cached", column), "list only the columns that the application needs")
		}
	}
}

// checkLoad reads a page of IDs, as an index build does, and loads the first.
func (c *checker) checkLoad(ctx context.Context, b boundRule) {
	const slowFix = "check the query and its indexes, or raise mysql.timeout"
	var id backend.ID
	if _, err := b.source.Scan(ctx, unlimited{}, nil, func(parts [][]byte) {
		for len(id) < len(parts) {
			id = append(id, string(parts[len(id)]))
		}
	}); err != nil {
		c.warn(err.Error(), slowFix)
		return
	}
	if id == nil {
		c.warn("the table is empty, so no load was tried", "run this again when it has rows")
		return
	}
	access, err := mysql.AccessOf(ctx, unlimited{}, b.source, id)
	switch {
	case err != nil:
		c.warn(err.Error(), "for a view, GRANT SHOW VIEW on it and SELECT on its tables")
	case access.AddIndex != "":
		c.fail("each load reads the whole table, and trips over any row's lock", "run "+access.AddIndex)
	case access.Scanned != nil:
		c.warn("each load reads all of "+strings.Join(access.Scanned, ", "), "index the columns that the query joins and filters by")
	default:
		c.pass("a load uses an index")
	}
	if _, err := loadRows(ctx, b.source, []sample{{id: id}}); err != nil {
		c.fail(err.Error(), slowFix)
	} else if access.Derived {
		c.warn("the view's rows pass through a temporary table, which may hide their locks", "use a query rule on its tables")
	} else {
		c.pass("a load takes shared row locks, so it notices uncommitted changes")
	}
}

func (c *checker) checkMemory(ctx context.Context, b boundRule) {
	if !b.Index.Enabled {
		return
	}
	ids, err := b.source.Estimate(ctx, unlimited{})
	if err != nil {
		c.warn(err.Error(), "check MySQL's health, and run this again")
		return
	}
	bytes := bloomidx.Size(ids, b.Index.ErrorRate)
	size := fmt.Sprintf("%d KiB", bytes>>10)
	if bytes>>20 >= 10 {
		size = fmt.Sprintf("%d MiB", bytes>>20)
	}
	c.pass("the index of about %s takes %s, and twice that during a rebuild", count(ids, "ID"), size)
}

// checkRights has Redis rule on Levee's commands without running them. It
// reports whether the rule's keys can be read.
func (c *checker) checkRights(ctx context.Context, b boundRule) bool {
	if _, err := ask(ctx, c.redis, c.redis.Pool(), b.DB, "PING"); err != nil || b.DB != 0 && c.redis.Cluster() != nil {
		c.fail(fmt.Sprintf("Redis has no database %d for this user", b.DB), "correct the rule's db; a cluster has only 0")
		return false
	}
	key := string(b.Key.AppendKey(nil, slices.Repeat([][]byte{[]byte("1")}, len(b.Key.Names()))))
	own := config.ReservedPrefix + "{" + key + "}" + key
	commands := [][]string{
		{"EVALSHA", "0", "2", key, own}, {"EVAL", "", "2", key, own}, {"GET", key}, {"SET", key, ""}, {"DEL", key}, {"EXISTS", key},
		{"PTTL", key}, {"PEXPIRE", key, "1"}, {"PEXPIRETIME", key}, {"GET", own}, {"SET", own, ""}, {"TIME"}, {"SCAN", "0"},
	}
	if b.Write == config.WriteBehind {
		commands = append(commands, []string{"XADD", own, "*", "", ""}, []string{"XRANGE", own, "-", "+"}, []string{"XDEL", own, "0"},
			[]string{"XLEN", own}, []string{"HSET", own, "", ""}, []string{"HMGET", own, ""}, []string{"HDEL", own, ""})
	}
	var refused []string
	for _, command := range commands {
		reply, err := ask(ctx, c.redis, c.redis.Pool(), 0, append([]string{"ACL", "DRYRUN", c.redisUser()}, command...)...)
		if err != nil {
			c.warn("cannot test the Redis user's rights: "+err.Error(), c.grant("+acl|dryrun +acl|getuser"))
			return true
		}
		if right := "+" + strings.ToLower(command[0]); string(reply.Text()) != "OK" && !slices.Contains(refused, right) {
			refused = append(refused, right)
		}
	}
	if refused != nil {
		c.fail("the Redis user may not run Levee's commands on this rule's keys and its own",
			c.grant(fmt.Sprintf("~%s* ~%s* %s", config.ReservedPrefix, b.Key.Prefix(), strings.Join(refused, " "))))
		return false
	}
	c.pass("the Redis user may fill these keys")
	return true
}

func (c *checker) checkValues(ctx context.Context, b boundRule) {
	samples, err := takeSamples(ctx, c.redis, b.Rule, b.source.Shape())
	if err != nil {
		c.warn(err.Error(), "check Redis's health and the user's rights, and run this again")
		return
	}
	rows, err := loadRows(ctx, b.source, samples)
	if err != nil {
		c.fail(err.Error(), "correct the rule, or raise mysql.timeout")
		return
	}
	keysBy, different := map[string][]string{}, 0
	for i, s := range samples {
		found := disagreements(b.Rule, s.value, rows[i])
		for _, what := range found {
			keysBy[what] = append(keysBy[what], s.key)
		}
		different += min(len(found), 1)
	}
	switch {
	case len(samples) == 0:
		c.pass("no cached value was found to compare")
	case different == 0:
		c.pass("Levee would give the same for %s", count(len(samples), "cached value"))
	default:
		problem := fmt.Sprintf("Levee would differ for %d of %s", different, count(len(samples), "cached value"))
		for _, what := range slices.Sorted(maps.Keys(keysBy)) {
			problem += fmt.Sprintf("\n%s (%s, such as %q)", what, count(len(keysBy[what]), "key"), keysBy[what][0])
		}
		c.warn(problem, "if most differ, correct the rule's columns, value or absent.reply; a few are probably out of date")
	}
}

// disagreements says how a cached value is unlike Levee's, without quoting either.
func disagreements(rule *config.Rule, cached []byte, row backend.Row) (found []string) {
	marked := rule.Absent.Reply != nil && *rule.Absent.Reply == string(cached)
	switch {
	case !row.Found && marked:
		return nil
	case !row.Found:
		return []string{"there is no row, and the value is not absent.reply"}
	case marked && string(cached) != string(row.Value):
		return []string{"there is a row, but it is cached as absent"}
	}
	for _, d := range differences(rule.Value, cached, row.Value) {
		what := fmt.Sprintf("field %.64q", d.Field)
		if d.Field == compare.Whole {
			what = "the value"
		}
		switch theirs, ours := kindOf(d.Cached), kindOf(d.Loaded); {
		case theirs == ours || rule.Value.Column != "":
			what += " has other contents"
		default:
			what += " is " + theirs + " in the cache, and " + ours + " from Levee"
		}
		if !slices.Contains(found, what) {
			found = append(found, what)
		}
	}
	return found
}

// kindOf names the type of a JSON value.
func kindOf(value string) string {
	switch {
	case value == "":
		return "missing"
	case value == "null":
		return "null"
	case value == "true" || value == "false":
		return "a boolean"
	case value[0] == '"':
		return "a string"
	case value[0] == '{':
		return "an object"
	case value[0] == '[':
		return "an array"
	case strings.Trim(value, "+-.0123456789eE") == "":
		return "a number"
	}
	return "not JSON"
}

package mysql

import (
	"context"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/mysql/sqltoken"
	"levee/backend/sqlsource"
	"levee/config"
)

// ruleReads is all that a rule reads, through its query and any views.
type ruleReads struct {
	*sqlsource.QueryFacts
	// byKey is the place in Tables of the mention that reads only the key's own rows, or -1.
	byKey int
	// hidden has the reasons why Tables may be incomplete.
	hidden []backend.FeedError
}

func (w *watchPlanner) readsOf(ctx context.Context, rule *config.Rule, own sqlsource.TableName) (*ruleReads, error) {
	facts, err := sqlsource.RuleFacts(w.server, rule)
	if err != nil {
		return nil, err
	}
	d, err := w.definitionOf(ctx, own)
	if err != nil {
		return nil, err
	}
	r := &ruleReads{QueryFacts: facts, byKey: -1}
	for i, m := range r.Tables {
		if m.Is(own) && m.ReadsOnlyByKey(rule.KeyColumns()) && !d.foldsRowsTogether(rule.KeyColumns()) {
			r.byKey = i
		}
	}
	if rule.Query == "" {
		r.Tables, r.byKey = []sqlsource.Mention{{TableName: own}}, 0
	}

	inQuery, mentions := len(r.Tables), map[sqlsource.TableName]int{}
	for i := 0; i < len(r.Tables); i++ {
		table := r.Tables[i].TableName
		mentions[table]++
		d, err := w.definitionOf(ctx, table)
		switch {
		case err != nil:
			return nil, err
		case d.isView && d.query == "":
			r.hide("the user in mysql.dsn may not see the definition of the view "+table.Name, "GRANT SHOW VIEW on it")
		case d.isView && mentions[table] <= 2:
			// The server gives each of a view's tables its schema, so a name without one is no table's.
			r.Include(sqlsource.Analyse(standardise(slices.Collect(sqltoken.All(d.query, sqltoken.Mode{}))), ""))
		case !d.isVisible && i >= inQuery && table.Schema != "":
			r.hide("the user in mysql.dsn may not see "+table.Name+", which a view reads", "GRANT SELECT on it")
		}
	}
	// No built-in function has its name in quotes.
	isQuoted := func(c sqlsource.Call) bool { return c.Function.Kind != sqlsource.Word && !c.IsSpaced }
	if slices.ContainsFunc(r.Calls, isQuoted) || slices.ContainsFunc(w.functions, r.CallsFunction) {
		r.hide("it calls a stored function", "write its SQL out")
	}
	return r, nil
}

func (r *ruleReads) hide(reason, fix string) {
	r.AllColumns, r.hidden = true, append(r.hidden, backend.FeedError{Reason: reason, Fix: fix})
}

func (r *ruleReads) tableNames() []sqlsource.TableName {
	return sqlsource.Map(r.Tables, func(m sqlsource.Mention) sqlsource.TableName { return m.TableName })
}

// volatileFunction names a function such as RAND() or NOW(6), whose result differs from run to run, or returns "".
func (r *ruleReads) volatileFunction() string {
	for _, call := range slices.Backward(r.Calls) {
		isVolatile := false
		switch argument := call.FirstArgument; call.Function.Keyword {
		case "UUID", "UUID_SHORT", "UUID_V4", "UUID_V7", "SYS_GUID", "RANDOM_BYTES":
			isVolatile = true
		case "RAND":
			isVolatile = argument == ")"
		case "NOW", "SYSDATE", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP", "UTC_TIMESTAMP", "CURTIME", "CURRENT_TIME", "UTC_TIME":
			isVolatile = argument != ")" && argument != "0"
		}
		if isVolatile {
			return call.Function.Keyword
		}
	}
	return ""
}

// placesIn returns the places of a table's columns on which the values may depend, or nil for all.
// If the order of rows matters, every indexed column counts.
func (r *ruleReads) placesIn(d definition, isOrdered bool) []int {
	if r.AllColumns || d.isVersioned {
		return nil
	}
	places := []int{}
	for place, c := range d.columns {
		if !r.Names[strings.ToLower(c["Field"])] && (!isOrdered || c["Key"] == "") {
			continue
		}
		if strings.Contains(strings.ToUpper(c["Extra"]), "VIRTUAL") {
			return nil // it need not be in the log
		}
		places = append(places, place)
	}
	return places
}

package mysql

import (
	"strings"

	"levee/backend"
	"levee/backend/mysql/binlog"
	"levee/backend/mysql/sqltoken"
)

// reads is what some SELECTs mention. It errs towards too much.
type reads struct {
	// tables has one for each mention, also of a name that turns out to be none.
	tables []binlog.Table
	// places has the place of each among the tokens of its SELECT.
	places []int
	// calls has the functions, in lower case. callsStored is set if one surely is a stored one.
	calls       map[string]bool
	callsStored bool
	// names has all that could be a column's, in lower case, unless allColumns is set.
	names      map[string]bool
	allColumns bool
	// byKey is the place in tables of the mention that reads only the key's own rows, or -1.
	byKey int
	// hidden says why tables may lack some.
	hidden []backend.FeedError
	// volatile names a function whose result differs from run to run, or is empty.
	volatile string
}

func (r *reads) searchesText() bool { return r.calls["against"] }

func newReads() *reads { return &reads{byKey: -1, calls: map[string]bool{}, names: map[string]bool{}} }

// A clause is the state inside one pair of parentheses, or outside all.
type clause struct{ selects, inFrom, wantsTable bool }

// add takes the tokens of one SELECT, whose tables are in schema unless they say otherwise.
func (r *reads) add(tokens []sqltoken.Token, schema string) {
	clauses, previous := []clause{{}}, ""
	for i, t := range tokens {
		top, word, next := &clauses[len(clauses)-1], t.Keyword(), sqltoken.Token{}
		if i+1 < len(tokens) {
			next = tokens[i+1]
		}
		r.noteColumnsAndCalls(t, next)
		if isVolatileCall(tokens[i:]) {
			r.volatile = word
		}

		switch word {
		case "(":
			inner := clause{inFrom: top.wantsTable, wantsTable: top.wantsTable}
			top.wantsTable = false
			clauses = append(clauses, inner)
		case ")":
			clauses = clauses[:max(1, len(clauses)-1)]
		case "SELECT", "WITH":
			*top = clause{selects: true}
		case "FROM":
			top.inFrom, top.wantsTable = top.selects, top.selects
		case "JOIN", "STRAIGHT_JOIN", ",":
			top.wantsTable = top.inFrom
		case "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT":
			top.inFrom = top.inFrom && previous == "FOR" // as in USE INDEX FOR ORDER BY
		case "LATERAL", "OJ":
		default:
			if top.wantsTable && t.MayBeName() {
				table, _ := tableAt(tokens[i:], schema)
				r.tables, r.places, top.wantsTable = append(r.tables, table), append(r.places, i), false
			}
		}
		previous = word
	}
}

func (r *reads) noteColumnsAndCalls(t, next sqltoken.Token) {
	word, following := t.Keyword(), next.Keyword()
	if word == "NATURAL" || (word == "*" && (following == "FROM" || following == ",")) {
		r.allColumns = true
	}
	if !t.MayBeName() {
		return
	}
	name := strings.ToLower(t.Name())
	r.names[name] = true
	if following == "(" {
		r.calls[name] = true
		r.callsStored = r.callsStored || (t.Kind != sqltoken.Word && next.Space == "")
	}
}

// isVolatileCall reports whether tokens start with a call of RAND, NOW(6) or the like.
func isVolatileCall(tokens []sqltoken.Token) bool {
	if len(tokens) < 3 || tokens[1].Keyword() != "(" {
		return false
	}
	argument := tokens[2].Keyword()
	switch tokens[0].Keyword() {
	case "UUID", "UUID_SHORT", "UUID_V4", "UUID_V7", "SYS_GUID", "RANDOM_BYTES":
		return true
	case "RAND":
		return argument == ")"
	case "NOW", "SYSDATE", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP", "UTC_TIMESTAMP", "CURTIME", "CURRENT_TIME", "UTC_TIME":
		return argument != ")" && argument != "0"
	}
	return false
}

// placesIn returns the columns of a table on which the values may depend, or nil for all.
// If the order of rows matters, so does any index.
func (r *reads) placesIn(d definition, isOrdered bool) []int {
	if r.allColumns || d.isVersioned {
		return nil
	}
	places := []int{}
	for place, c := range d.columns {
		if !r.names[strings.ToLower(c["Field"])] && (!isOrdered || c["Key"] == "") {
			continue
		}
		if strings.Contains(strings.ToUpper(c["Extra"]), "VIRTUAL") {
			return nil // it need not be in the log
		}
		places = append(places, place)
	}
	return places
}

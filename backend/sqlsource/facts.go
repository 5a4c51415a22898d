package sqlsource

import (
	"maps"
	"slices"
	"strings"

	"levee/config"
)

// QueryFacts are all that Levee works out from the text of a query or a clause. Without a full
// parser they err on the safe side: they may list too many tables and names.
type QueryFacts struct {
	// Tables has an item for each mention, also of a name that turns out to be no table's.
	Tables []Mention
	Calls  []Call
	// Names has, in lower case, every name that could be a column's. AllColumns is set if the
	// text may read others too.
	Names      map[string]bool
	AllColumns bool

	tokens []Token
	// placeholders has the name in each :name, in order.
	placeholders        []string
	locks, isUnbalanced bool
	// hasOptionalTables is set if a UNION or a RIGHT JOIN lets the query give rows that its first table lacks.
	hasOptionalTables bool
	// isOrderedOnly is set if the outermost SELECT has an ORDER BY, and no LIMIT.
	isOrderedOnly bool
	// mustRunAlone is set if the query may give another result as part of a larger statement: it has
	// an inner ORDER BY that the server would drop, or selects a placeholder, whose type is a guess.
	mustRunAlone bool
}

// A Mention is one place where a query names a table.
type Mention struct {
	TableName
	// keyedBy has the placeholders by which the WHERE of its SELECT limits it, as in "id = :id AND ...".
	keyedBy     []string
	followsFrom bool
	// isOutermost is set if it is in no parentheses, and follows no LEFT JOIN.
	isOutermost bool
}

// ReadsOnlyByKey reports whether the mention plainly reads only the rows of one key.
func (m Mention) ReadsOnlyByKey(columns []string) bool {
	return !slices.ContainsFunc(columns, func(column string) bool { return !slices.Contains(m.keyedBy, column) })
}

// A Call is a name that is followed by a parenthesis, and so may be a function's.
type Call struct {
	Function Token
	// FirstArgument is the Keyword of the token after the parenthesis.
	FirstArgument string
	IsSpaced      bool
}

// CallsFunction takes a function's name in any case.
func (f *QueryFacts) CallsFunction(name string) bool {
	return slices.ContainsFunc(f.Calls, func(c Call) bool { return strings.EqualFold(c.Function.Name(), name) })
}

// RuleFacts analyses a rule's query, or its where and order_by.
func RuleFacts(syntax Syntax, rule *config.Rule) (*QueryFacts, error) {
	tokens, err := syntax.Tokenise(rule.Query + rule.Where + "\n" + rule.OrderBy)
	if err != nil {
		return nil, RuleError(rule, "query", "%v", err)
	}
	if n := len(tokens); n > 0 && tokens[n-1].Keyword == ";" {
		tokens = tokens[:n-1]
	}
	f := Analyse(tokens, syntax.DefaultSchema())
	for _, name := range slices.Concat(rule.Columns, rule.KeyColumns(), placingColumns(rule)) {
		f.Names[strings.ToLower(name)] = true
		f.AllColumns = f.AllColumns || name == "*"
	}
	return f, nil
}

// Include adds what a view reads.
func (f *QueryFacts) Include(view *QueryFacts) {
	f.Tables, f.Calls = append(f.Tables, view.Tables...), append(f.Calls, view.Calls...)
	f.AllColumns = f.AllColumns || view.AllColumns
	maps.Copy(f.Names, view.Names)
}

// A scope is the state of Analyse inside one pair of parentheses, or outside all.
type scope struct {
	selects, inSelectList bool
	inFrom, wantsTable    bool
	ordered, limited      bool
}

// Analyse reads the tokens once. Tables that are named without a schema get defaultSchema.
func Analyse(tokens []Token, defaultSchema string) *QueryFacts {
	f := &QueryFacts{tokens: tokens, Names: map[string]bool{}}
	at := func(i int) Token {
		if i < 0 || i >= len(tokens) {
			return Token{}
		}
		return tokens[i]
	}
	scopes, afterLeftJoin := []scope{{}}, false
	for i, t := range tokens {
		top, isOutermost, next := &scopes[len(scopes)-1], len(scopes) == 1, at(i+1).Keyword
		f.noteToken(t, at(i+1), at(i+2))
		switch t.Keyword {
		case "(":
			inner := scope{inSelectList: top.inSelectList, inFrom: top.wantsTable, wantsTable: top.wantsTable}
			top.wantsTable = false
			scopes = append(scopes, inner)
		case ")":
			f.isUnbalanced = f.isUnbalanced || isOutermost
			f.mustRunAlone = f.mustRunAlone || (top.selects && top.ordered && !top.limited)
			scopes = scopes[:max(1, len(scopes)-1)]
		case "SELECT", "WITH":
			top.selects, top.inFrom, top.wantsTable = true, false, false
			top.inSelectList = top.inSelectList || t.Keyword == "SELECT"
		case "FROM": // also as in EXTRACT(YEAR FROM d)
			top.inFrom, top.wantsTable = top.selects, top.selects
			top.inSelectList = top.inSelectList && !top.selects
		case "JOIN", ",":
			top.wantsTable = top.inFrom
		case "WHERE", "GROUP", "HAVING":
			top.inFrom = false
		case "ORDER":
			top.inFrom, top.ordered = false, top.ordered || next == "BY"
		case "LIMIT":
			top.inFrom, top.limited = false, true
		case "FETCH":
			top.limited = true
		case "LEFT": // but not LEFT(name, 3)
			afterLeftJoin = afterLeftJoin || (isOutermost && next != "(")
		case "UNION", "RIGHT":
			f.hasOptionalTables = f.hasOptionalTables || (isOutermost && (t.Keyword == "UNION" || next != "("))
		case "LATERAL":
		default:
			f.mustRunAlone = f.mustRunAlone || (t.Kind == Placeholder && top.inSelectList)
			if top.wantsTable && t.MayBeName() {
				top.wantsTable = false
				table, rest := TableAt(tokens[i:], defaultSchema)
				f.Tables = append(f.Tables, Mention{table, keyedBy(table, rest), at(i-1).Keyword == "FROM", isOutermost && !afterLeftJoin})
			}
		}
	}
	f.isUnbalanced = f.isUnbalanced || len(scopes) > 1
	f.isOrderedOnly = scopes[0].ordered && !scopes[0].limited
	return f
}

// noteToken records the facts that do not depend on a token's scope.
func (f *QueryFacts) noteToken(t, next, afterNext Token) {
	switch {
	case t.Keyword == "NATURAL", t.Keyword == "*" && (next.Keyword == "FROM" || next.Keyword == ","):
		f.AllColumns = true
	case t.Keyword == "FOR" && (next.Keyword == "UPDATE" || next.Keyword == "SHARE"):
		f.locks = true
	case t.Kind == Placeholder:
		f.placeholders = append(f.placeholders, t.Text[1:])
	case t.MayBeName():
		f.Names[strings.ToLower(t.Name())] = true
		if next.Keyword == "(" {
			f.Calls = append(f.Calls, Call{t, afterNext.Keyword, next.Space != ""})
		}
	}
}

// keyedBy takes the tokens after a table's name. It returns each placeholder for which the
// WHERE has the term "column = :column".
func keyedBy(table TableName, rest []Token) (placeholders []string) {
	qualifiers := []string{table.Name}
	if len(rest) > 1 && rest[0].Keyword == "AS" {
		rest = rest[1:]
	}
	if len(rest) > 0 && rest[0].MayBeName() {
		qualifiers = append(qualifiers, rest[0].Name()) // its alias, or a keyword that qualifies nothing
	}
	for _, term := range conjuncts(rest) {
		var placeholder Token
		var column []Token
		switch n := len(term); {
		case n < 3:
		case term[0].Kind == Placeholder && term[1].Keyword == "=":
			placeholder, column = term[0], term[2:]
		case term[n-1].Kind == Placeholder && term[n-2].Keyword == "=":
			placeholder, column = term[n-1], term[:n-2]
		}
		if len(column) == 3 && column[1].Keyword == "." && slices.Contains(qualifiers, column[0].Name()) {
			column = column[2:]
		}
		if len(column) == 1 && column[0].MayBeName() && strings.EqualFold(column[0].Name(), placeholder.Text[1:]) {
			placeholders = append(placeholders, placeholder.Text[1:])
		}
	}
	return placeholders
}

// conjuncts returns the terms of the next WHERE in the scope of the first token. It returns nil
// unless AND alone joins them.
func conjuncts(tokens []Token) (terms [][]Token) {
	depth := 0
	for _, t := range tokens {
		switch word := t.Keyword; {
		case word == "(":
			depth++
		case word == ")" && depth > 0:
			depth--
		case depth > 0:
		case slices.Contains([]string{")", ";", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", "INTERSECT", "EXCEPT"}, word):
			return terms
		case word == "WHERE", word == "AND" && terms != nil:
			terms = append(terms, nil)
			continue
		case terms != nil && (word == "OR" || word == "CASE"):
			return nil
		}
		if terms != nil {
			terms[len(terms)-1] = append(terms[len(terms)-1], t)
		}
	}
	return terms
}

// firstKeyword returns the first of the given keywords that the text has, or "".
func (f *QueryFacts) firstKeyword(among ...string) string {
	for _, t := range f.tokens {
		if slices.Contains(among, t.Keyword) {
			return t.Keyword
		}
	}
	return ""
}

// WithNulls returns the SQL with NULL for each placeholder.
func (f *QueryFacts) WithNulls() string {
	return f.text(slices.Repeat(Keys{{Param: "NULL"}}, len(f.placeholders)))
}

// text returns the SQL without its trailing comments. keys has the key behind each placeholder,
// whose parameter replaces it.
func (f *QueryFacts) text(keys Keys) string {
	var text strings.Builder
	for _, t := range f.tokens {
		if t.Kind == Placeholder {
			t.Text, keys = " "+keys[0].Param, keys[1:]
		}
		text.WriteString(t.Space + t.Text)
	}
	return text.String()
}

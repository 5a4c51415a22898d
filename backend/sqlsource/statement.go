package sqlsource

import (
	"database/sql/driver"
	"strings"
)

// A Statement is SQL, or a piece of it, with a value for each ?: nil, an int64, a uint64 or a string.
type Statement struct {
	SQL  string
	Args []driver.Value
}

// SQL returns a Statement.
func SQL(text string, args ...driver.Value) Statement { return Statement{text, args} }

// Join concatenates pieces, with a separator between them.
func Join(separator string, pieces ...Statement) Statement {
	texts := make([]string, len(pieces))
	var args []driver.Value
	for i, piece := range pieces {
		texts[i], args = piece.SQL, append(args, piece.Args...)
	}
	return Statement{strings.Join(texts, separator), args}
}

// Between puts text before and after st.
func (st Statement) Between(before, after string) Statement {
	return Statement{before + st.SQL + after, st.Args}
}

// InlineSize bounds the length of the text that Syntax.Inline makes of st, with two digits for each byte.
func (st Statement) InlineSize() int {
	const perValue = 24
	size := len(st.SQL)
	for _, arg := range st.Args {
		text, _ := arg.(string)
		size += perValue + 2*len(text)
	}
	return size
}

func (st Statement) namedArgs() []driver.NamedValue {
	named := make([]driver.NamedValue, len(st.Args))
	for i, arg := range st.Args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	return named
}

// Map returns what convert makes of each item.
func Map[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// and joins conditions. Without any, it is true.
func and(conditions ...Statement) Statement {
	if len(conditions) == 0 {
		return SQL("TRUE")
	}
	return Join(" AND ", conditions...)
}

func or(conditions ...Statement) Statement { return Join(" OR ", conditions...).Between("(", ")") }

// unionAll lets each SELECT keep its own order and limit.
func unionAll(selects ...Statement) Statement {
	if len(selects) == 1 {
		return selects[0]
	}
	return Join(") UNION ALL (", selects...).Between("(", ")")
}

package mysql

import (
	"slices"
	"strings"

	"levee/backend/mysql/sqltoken"
)

// readsOnlyByKey reports whether the SELECT that names a table at tokens[at] plainly reads
// only the key's rows of it: its WHERE has "column = :column" for each, joined by AND.
func readsOnlyByKey(tokens []sqltoken.Token, at int, columns []string) bool {
	table, rest := tableAt(tokens[at:], "")
	names := []string{table.Name}
	if len(rest) > 1 && rest[0].Keyword() == "AS" {
		rest = rest[1:]
	}
	if len(rest) > 0 && rest[0].MayBeName() {
		names = append(names, rest[0].Name()) // its alias, or a keyword that qualifies nothing
	}
	terms := conjunctsIn(rest)
	return !slices.ContainsFunc(columns, func(column string) bool {
		return !slices.ContainsFunc(terms, func(term []sqltoken.Token) bool { return equatesKey(term, names, column) })
	})
}

// conjunctsIn returns the terms of the next WHERE at the level of the first token, or nil
// unless all of them have to hold.
func conjunctsIn(tokens []sqltoken.Token) (terms [][]sqltoken.Token) {
	depth := 0
	for _, t := range tokens {
		switch word := t.Keyword(); {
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
		case terms != nil && slices.Contains([]string{"OR", "XOR", "|", "CASE"}, word):
			return nil
		}
		if terms != nil {
			terms[len(terms)-1] = append(terms[len(terms)-1], t)
		}
	}
	return terms
}

// equatesKey takes the names that may qualify the column.
func equatesKey(term []sqltoken.Token, tableNames []string, column string) bool {
	isPlaceholder := func(t sqltoken.Token) bool { return t.Kind == sqltoken.Placeholder && t.Text[1:] == column }
	var name []sqltoken.Token
	switch n := len(term); {
	case n < 3:
		return false
	case isPlaceholder(term[0]) && term[1].Keyword() == "=":
		name = term[2:]
	case isPlaceholder(term[n-1]) && term[n-2].Keyword() == "=":
		name = term[:n-2]
	}
	if len(name) == 3 && name[1].Keyword() == "." && slices.Contains(tableNames, name[0].Name()) {
		name = name[2:]
	}
	return len(name) == 1 && name[0].MayBeName() && strings.EqualFold(name[0].Name(), column)
}

// foldsRowsTogether reports whether a comparison with the key may also take in rows that
// spell it otherwise.
func (d definition) foldsRowsTogether(columns []string) bool {
	folds, isUnique, hasPrimary, hasAllOfPrimary := false, false, false, true
	for _, c := range d.columns {
		inKey := slices.ContainsFunc(columns, func(name string) bool { return strings.EqualFold(name, c["Field"]) })
		folds = folds || (inKey && strings.HasSuffix(c["Collation"], "_ci"))
		isUnique = isUnique || (inKey && c["Key"] == "UNI")
		if c["Key"] == "PRI" {
			hasPrimary, hasAllOfPrimary = true, hasAllOfPrimary && inKey
		}
	}
	return folds && !isUnique && (!hasPrimary || !hasAllOfPrimary)
}

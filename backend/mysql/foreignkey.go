package mysql

import (
	"slices"
	"strings"

	"levee/backend/mysql/sqltoken"
	"levee/backend/sqlsource"
)

// A foreignKey ties a table's columns to those of its parent.
type foreignKey struct {
	parent              sqlsource.TableName
	columns, referenced []string
	// These are set if deleting or updating the parent changes the child's rows.
	onDelete, onUpdate bool
	// setsOnDelete is set if the children of a deleted parent stay, as under SET NULL.
	setsOnDelete bool
}

func (fk foreignKey) cascades() bool { return fk.onDelete || fk.onUpdate }

// foreignKeysIn reads SHOW CREATE TABLE, because MariaDB's information_schema hides the actions of
// foreign keys from a user who may only SELECT.
func foreignKeysIn(createTable, schema string) (all []foreignKey) {
	tokens := slices.Collect(sqltoken.All(createTable, sqltoken.Mode{}))
	for i, t := range tokens {
		if t.Keyword != "FOREIGN" {
			continue
		}
		// FOREIGN KEY (columns) REFERENCES parent (columns) ON DELETE action ON UPDATE action
		var fk foreignKey
		rest := tokens[i+2:]
		fk.columns, rest = namesInParentheses(rest)
		fk.parent, rest = sqlsource.TableAt(rest[1:], schema)
		fk.referenced, rest = namesInParentheses(rest)
		actions := ""
		for ; rest[0].Kind == sqlsource.Word; rest = rest[1:] {
			actions += rest[0].Keyword + " "
		}
		changesChild := func(event string) bool {
			return strings.Contains(actions, event+" CASCADE") || strings.Contains(actions, event+" SET")
		}
		fk.onDelete, fk.onUpdate = changesChild("DELETE"), changesChild("UPDATE")
		fk.setsOnDelete = strings.Contains(actions, "DELETE SET")
		all = append(all, fk)
	}
	return all
}

// namesInParentheses reads the list that tokens start with, and returns the tokens after it.
func namesInParentheses(tokens []sqlsource.Token) (names []string, rest []sqlsource.Token) {
	for rest = tokens; rest[0].Keyword != ")"; rest = rest[1:] {
		if rest[0].MayBeName() {
			names = append(names, rest[0].Name())
		}
	}
	return names, rest[1:]
}

package handler

import (
	"slices"
	"strings"

	"levee/wire"
)

// A clientEntry is one line of CLIENT LIST, as its name=value fields.
type clientEntry []string

func parseEntry(line string) clientEntry { return strings.Fields(line) }

func (e clientEntry) place(name string) int {
	return slices.IndexFunc(e, func(field string) bool {
		return len(field) > len(name) && field[len(name)] == '=' && field[:len(name)] == name
	})
}

func (e clientEntry) get(name string) string {
	if i := e.place(name); i >= 0 {
		return e[i][len(name)+1:]
	}
	return ""
}

// set changes a field's value. It does nothing for a field that this Redis does not have. It cleans the value so that it
// cannot pass for more fields, because Redis has not checked a name that was given during an outage.
func (e clientEntry) set(name, value string) {
	if i := e.place(name); i >= 0 {
		e[i] = name + "=" + strings.Map(func(r rune) rune {
			if r <= ' ' {
				return '?'
			}
			return r
		}, value)
	}
}

func (e clientEntry) appendLine(dst []byte) []byte {
	return append(append(dst, strings.Join(e, " ")...), '\n')
}

// matches reports whether the filters of a CLIENT LIST or CLIENT KILL choose the entry.
// One that Levee does not know chooses none. isNormal is false if the type is unknown.
func (e clientEntry) matches(filters [][]byte, isNormal bool) bool {
	for len(filters) > 1 {
		name, values := strings.ToLower(string(filters[0])), filters[1:2]
		for name == "id" && len(values) < len(filters)-1 && isNumber(filters[len(values)+1]) {
			values = filters[1 : len(values)+2]
		}
		filters = filters[1+len(values):]

		var chosen bool
		switch name {
		case "id", "addr", "laddr", "user", "name", "db", "lib-name", "lib-ver":
			own := e.get(name)
			chosen = slices.ContainsFunc(values, func(value []byte) bool { return string(value) == own })
		case "type":
			chosen = isNormal && strings.EqualFold(string(values[0]), "normal")
		case "skipme":
			chosen = true
		}
		if !chosen {
			return false
		}
	}
	return true
}

func isNumber(arg []byte) bool {
	_, is := wire.ParseInt(arg)
	return is
}

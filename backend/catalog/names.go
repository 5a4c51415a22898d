package catalog

import (
	"slices"
	"strings"
)

// IndexFold finds a name among names without regard to case. It returns -1 if there is none.
func IndexFold(names []string, name string) int {
	return slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
}

package compare

import (
	"levee/backend"
	"levee/config"
)

// Row names the fields in which a cached value is not the loaded row, which are safe to log. It returns nil
// if the value is right, as the rule's absent.reply is for an absent row.
func Row(rule *config.Rule, cached []byte, row backend.Row) (names []string) {
	if !row.Found {
		if IsMarker(rule, cached) {
			return nil
		}
		return []string{Whole}
	}
	if !rule.Type.IsString() {
		return items(rule, cached, row.Value)
	}
	for _, d := range Fields(rule.Value, cached, row.Value) {
		names = append(names, d.Field)
	}
	return names
}

// Differs reports whether Row names any field.
func Differs(rule *config.Rule, cached []byte, row backend.Row) bool {
	return Row(rule, cached, row) != nil
}

// IsMarker reports whether a cached value is the rule's absent.reply.
func IsMarker(rule *config.Rule, cached []byte) bool {
	return rule.Absent.Reply != nil && *rule.Absent.Reply == string(cached)
}

package table

import (
	"bytes"
	"slices"
	"strings"

	"levee/backend"
	"levee/config"
)

// Matches reports whether key belongs to the rule. While the column types are
// unknown, every key of the pattern does. It does not allocate.
func (t *Table) Matches(key []byte) bool {
	var buf [config.MaxPlaceholders][]byte
	parts, ok := t.opts.Rule.SplitID(key, buf[:0])
	if !ok || bytes.HasPrefix(key, []byte(config.ReservedPrefix)) {
		return false
	}
	columns := t.keys.Load()
	if columns == nil {
		return true
	}
	for i, part := range parts {
		if !(*columns)[i].Canonical(part) {
			return false
		}
	}
	return true
}

// ID returns the ID in a key, or nil if no row of the rule can have that key. It needs KnowsKeys.
func (t *Table) ID(key string) backend.ID {
	return ParseID(t.opts.Rule, backend.Shape{Keys: *t.keys.Load()}, key)
}

// MayNameOtherRow reports whether the application may take a key for another ID than Levee does. A text ID may hold
// the key's separator, and most collations ignore spaces at its end. It needs KnowsKeys.
func (t *Table) MayNameOtherRow(key string) bool {
	rule := t.opts.Rule
	if !HasTextID(backend.Shape{Keys: *t.keys.Load()}) {
		return false
	}
	parts, _ := rule.SplitID([]byte(key), nil)
	return rule.Key.IsAmbiguous([]byte(key)) || slices.ContainsFunc(parts, func(part []byte) bool { return bytes.HasSuffix(part, []byte(" ")) })
}

// KnowsKeys reports whether the types of the key's columns are known.
func (t *Table) KnowsKeys() bool { return t.keys.Load() != nil }

// AssumeKeys uses the key columns of an earlier run, until the database describes them.
func (t *Table) AssumeKeys(columns []backend.KeyColumn) { t.keys.CompareAndSwap(nil, &columns) }

// Key returns the key under which an ID's value is cached. If an ID does not spell out its keys, it returns their RowKey.
func (t *Table) Key(id backend.ID) string {
	parts := make([][]byte, len(id))
	for i, part := range id {
		parts[i] = []byte(part)
	}
	rule := t.opts.Rule
	key := string(rule.AppendKey(nil, parts))
	if rule.HasUnknownKeys() {
		return rule.RowKey(key)
	}
	return rule.CacheKey(key)
}

// ParseID is Table.ID, for a caller that has read the schema itself.
func ParseID(rule *config.Rule, shape backend.Shape, key string) backend.ID {
	parts, ok := rule.SplitID([]byte(key), nil)
	if !ok || strings.HasPrefix(key, config.ReservedPrefix) {
		return nil
	}
	id, names := make(backend.ID, len(parts)), rule.Key.Names()
	if len(names) > len(parts) {
		names = rule.IDNames()
	}
	for i, part := range parts {
		column, check := &shape.Keys[i], rule.IDs[names[i]]
		id[i] = string(part)
		if !column.Canonical(part) || !column.Holds(id[i]) || !passes(check, id[i]) {
			return nil
		}
	}
	return id
}

// OpenPlaceholder returns the name of the first placeholder that takes any text, or "".
func OpenPlaceholder(rule *config.Rule, shape backend.Shape) string {
	for i, name := range rule.IDNames() {
		if shape.Keys[i].Kind != backend.Integer && !shape.Keys[i].IsUUID && rule.IDs[name].Pattern == nil {
			return name
		}
	}
	return ""
}

func passes(check config.IDCheck, value string) bool {
	return (check.Min == "" || backend.CompareIntegers(value, check.Min) >= 0) &&
		(check.Max == "" || backend.CompareIntegers(value, check.Max) <= 0) &&
		(check.Pattern == nil || check.Pattern.MatchString(value))
}

// HasTextID reports whether a part of the rule's IDs is text, which a word such as "pending" would fit.
func HasTextID(shape backend.Shape) bool {
	return slices.ContainsFunc(shape.Keys, func(k backend.KeyColumn) bool { return k.Kind != backend.Integer && !k.IsUUID })
}

// DistinctIDs returns the items' IDs without repeats, as a statement takes them, and
// each item's place among them.
func DistinctIDs[T any](items []T, identify func(T) (key string, id backend.ID)) (ids []backend.ID, places []int) {
	placeOf := make(map[string]int, len(items))
	for _, item := range items {
		key, id := identify(item)
		place, seen := placeOf[key]
		if !seen {
			place = len(ids)
			placeOf[key] = place
			ids = append(ids, id)
		}
		places = append(places, place)
	}
	return ids, places
}

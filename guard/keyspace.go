package guard

import (
	"slices"
	"time"

	"levee/backend"
	"levee/bloomidx"
	"levee/guard/index"
)

// A KeySpace is the keys of one rule: which keys those are, which of them can have a row, and
// this process's copies of their values.
type KeySpace struct {
	*ruleBase
	// index is nil unless the rule asks for one.
	index *index.Index
}

func (k *KeySpace) addIndex(loader index.Loader) {
	if k.config.Index.Enabled {
		k.index = index.New(k.env, k.database, loader)
	}
}

// indexStats is zero for a rule without an index.
func (k *KeySpace) indexStats() bloomidx.Stats {
	if k.index == nil {
		return bloomidx.Stats{}
	}
	return k.index.Stats()
}

// Matches reports whether key belongs to the rule. While the column types are unknown,
// every key of the pattern does.
func (k *KeySpace) Matches(key []byte) bool { return k.env.Table.Matches(key) }

// KnowsTypes reports whether Matches and RulesOut go by the types of the key's columns.
func (k *KeySpace) KnowsTypes() bool { return k.env.Table.KnowsKeys() }

// RulesOut reports whether a key of the rule fails the checks under ids. It then has no row,
// and its value is the application's own.
func (k *KeySpace) RulesOut(key []byte) bool {
	return len(k.config.IDs) > 0 && k.env.Table.KnowsKeys() && k.env.Table.ID(string(key)) == nil
}

// mayHaveRow is false if the index rejects key.
func (k *KeySpace) mayHaveRow(key string) bool { return k.index == nil || k.index.Admits(key) }

// cacheKey returns the spelling under which key's value is cached.
func (k *KeySpace) cacheKey(key []byte) []byte {
	if k.ignoresCase {
		return []byte(k.config.CacheKey(string(key)))
	}
	return key
}

// UnknownField returns the first of fields that the rule's hashes do not have, or nil.
func (k *KeySpace) UnknownField(fields [][]byte) []byte {
	if !k.config.HasFieldPerColumn() || !k.env.Table.IsBound() {
		return nil
	}
	isUnknown := func(name []byte) bool {
		return !slices.ContainsFunc(k.env.Table.Format().Fields, func(f backend.Field) bool { return f.Name == string(name) })
	}
	if slices.ContainsFunc(fields, isUnknown) {
		k.env.Table.RefreshFields(k.ctx) // under columns: "*", it may be a new column
	}
	if i := slices.IndexFunc(fields, isUnknown); i >= 0 {
		return fields[i]
	}
	return nil
}

// IsIndexFilter reports whether key is the rule's index.filter.
func (k *KeySpace) IsIndexFilter(key []byte) bool {
	return len(key) > 0 && k.config.Index.Filter == string(key)
}

// KeyOf returns the key that an item of the rule's filter stands for. An item is a key
// without the text before the first placeholder and after the last.
func (k *KeySpace) KeyOf(item []byte) string {
	return k.config.Key.Prefix() + string(item) + k.config.Key.Suffix()
}

// MayHaveItem reports whether the index may have an item of the rule's filter. Until the index is built, it may have any.
func (k *KeySpace) MayHaveItem(item []byte) bool { return k.mayHaveRow(k.KeyOf(item)) }

// HasLocal reports whether the rule keeps values in this process.
func (k *KeySpace) HasLocal() bool { return k.env.Local != nil }

// Local returns this process's copy of key's value, if Redis has lately let reader read the key.
// Otherwise it returns nil, and hasLapsed is set if there is a copy but reader's ACL check has expired.
// The caller must not change the value, and calls Rule.LocalHit if it serves it.
func (k *KeySpace) Local(key []byte, reader *Reader, now time.Time) (value []byte, hasLapsed bool) {
	return k.env.Local.Get(key, reader, now)
}

// Forget drops the local copy of a key that has been written.
func (k *KeySpace) Forget(key string) { k.env.Local.Invalidate(key) }

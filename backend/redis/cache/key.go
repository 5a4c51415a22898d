package cache

import (
	"strings"

	"levee/backend/redis/slot"
	"levee/config"
)

// provisionalList names, in each database, the list of keys with a provisional fill.
const provisionalList = config.ReservedPrefix + "provisional"

// A sideKind is one of the keys that hold Levee's state for a guarded key. They are in that key's
// cluster slot, so that one script can change them all. Each has one job and expires with
// it, which lets a write void a lease with native commands.
type sideKind string

const (
	// leaseKey has the token of the load that may fill, or says that the row is absent.
	leaseKey sideKind = config.ReservedPrefix + "lease:{"
	// recordKey is a hash with the digest of Levee's last fill, and until when that is fresh.
	recordKey sideKind = config.ReservedPrefix + "{"
	// deletedKey marks a key that has just been deleted. Fills are provisional while it exists.
	deletedKey sideKind = config.ReservedPrefix + "settling:{"
	// missesKey has the misses that clients have yet to answer with a SET.
	missesKey sideKind = config.ReservedPrefix + "misses:{"
	// provisionalKey has the digest of such a fill. No write deletes it, since any write
	// may turn out to do nothing.
	provisionalKey sideKind = config.ReservedPrefix + "provisional:{"
)

func (kind sideKind) of(key string) string { return string(kind) + slot.Tag(slot.Of(key)) + "}" + key }

// guardedKey returns the guarded key that a side key belongs to. It reports false if name is no side key of this kind.
func (kind sideKind) guardedKey(name string) (key string, ok bool) {
	if !strings.HasPrefix(name, string(kind)) {
		return "", false
	}
	_, key, ok = strings.Cut(name, "}")
	return key, ok
}

// appendAllKeys appends a key and its side keys, in the order of all_keys in side_keys.lua.
func appendAllKeys(keys []string, key string) []string {
	end := slot.Tag(slot.Of(key)) + "}" + key
	return append(keys, key, string(leaseKey)+end, string(recordKey)+end, string(deletedKey)+end, string(provisionalKey)+end)
}

func jobKey(job string) string { return config.ReservedPrefix + job }

// rulesKey names, in each database, the record of the rules, their sweeps and their leaders.
const rulesKey = config.ReservedPrefix + "rules"

// backlogKeys are the Redis keys of one rule's backlog. docs/storage.md describes them.
type backlogKeys struct{ stream, pending, dead, state string }

func backlogKeysOf(rule string) backlogKeys {
	stream := config.BacklogPrefix + rule
	return backlogKeys{stream: stream, pending: stream + ":pending", dead: stream + ":dead", state: stream + ":state"}
}

// inUse names the key that exists while a target is in use. It must match in_use_key in owner.lua.
func (k backlogKeys) inUse(target string) string { return k.stream + ":used:" + target }

// list returns the keys in the order that backlog.lua expects.
func (k backlogKeys) list() []string {
	return []string{k.stream, k.pending, k.dead, k.state}
}

// pendingKey names the hash of the keys that have a pending write. It is empty if the rule has no backlog.
func pendingKey(backlog string) string {
	if backlog == "" {
		return ""
	}
	return backlogKeysOf(backlog).pending
}

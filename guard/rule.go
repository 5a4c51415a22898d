package guard

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"levee/backend"
	"levee/config"
	"levee/guard/audit"
	"levee/guard/failure"
	"levee/guard/index"
	"levee/guard/load"
	"levee/guard/local"
	"levee/guard/refresh"
	"levee/guard/sweep"
	"levee/guard/table"
	"levee/guard/write"
)

// A Rule guards the keys of one pattern. It passes each call on to its workers.
type Rule struct {
	config      config.Rule
	identity    config.Identity
	database    *database
	table       *table.Table
	cache       backend.Cache
	metrics     ruleMetrics
	log         *slog.Logger
	report      failure.Report
	lastFailure atomic.Pointer[failure.Latest]
	// proof is that which this Rule has given, and recalled one from Redis. Either may be nil.
	proof    atomic.Pointer[backend.Proof]
	recalled atomic.Pointer[backend.Proof]
	// hasMistake is set while the database refuses a rule that has never worked.
	hasMistake atomic.Bool
	// hasUncheckedValues is set from a bind without Redis until the cached values have passed.
	// foreignValues says why they have not, or is nil.
	hasUncheckedValues atomic.Bool
	foreignValues      atomic.Pointer[error]

	ctx  context.Context // ends the workers
	stop context.CancelFunc
	// ready is closed once the first index build and warm-up have ended, or the
	// database has failed to answer.
	ready chan struct{}

	loader    *load.Loader
	forecast  *load.Forecast
	filler    *load.Filler
	retractor *load.Retractor
	writer    *write.Writer
	auditor   *audit.Auditor
	edits     *audit.EditWatcher
	fallbacks *audit.FallbackWatcher
	hot       *audit.HotKeys
	// Each hit asks for these, which follow from config.
	strong, holdsStrings, ignoresCase bool
	// sweeper is nil for a shadow. era is the cache's that a strong rule was last swept for.
	sweeper *sweep.Sweeper
	era     atomic.Int64
	// sweeps ends the sweeper, as soon as the rule is replaced.
	sweeps     context.Context
	stopSweeps context.CancelFunc
	// Each of these is nil unless the rule asks for it.
	index     *index.Index
	refresher *refresh.Refresher
	warmer    *refresh.Warmer
	backlog   *write.Backlog
	local     *local.Copies
	patrol    *audit.Patrol
}

// Name returns the rule's name.
func (r *Rule) Name() string { return r.config.Name }

// Config returns the rule's settings. The caller must not change them.
func (r *Rule) Config() *config.Rule { return &r.config }

// DB returns the Redis database of the rule's keys.
func (r *Rule) DB() int { return r.config.DB }

// Shadows reports whether the rule only watches, and must change no reply.
func (r *Rule) Shadows() bool { return r.config.Mode == config.ModeShadow }

// HoldsStrings is false for a rule of hashes or collections.
func (r *Rule) HoldsStrings() bool { return r.holdsStrings }

// IsBound reports whether the database has described the rule's table.
func (r *Rule) IsBound() bool { return r.table.IsBound() }

// KnowsKeys reports whether Matches and RulesOut go by the types of the key's columns.
func (r *Rule) KnowsKeys() bool { return r.table.KnowsKeys() }

func (r *Rule) isStrong() bool { return r.strong }

// IsStrongUnder reports whether the rule is strong, and may have keys that start with prefix.
func (r *Rule) IsStrongUnder(prefix []byte) bool {
	own := r.config.Key.Prefix()
	return r.strong && (strings.HasPrefix(own, string(prefix)) || strings.HasPrefix(string(prefix), own))
}

// ServesOffline reports whether the rule can answer reads without Redis. One that writes
// behind cannot, since its rows may be older than the writes that wait there. Only Redis
// can run the commands of other types than strings.
func (r *Rule) ServesOffline() bool { return !r.Shadows() && r.backlog == nil && r.HoldsStrings() }

// Matches reports whether key belongs to the rule. While the column types are unknown,
// every key of the pattern does.
func (r *Rule) Matches(key []byte) bool { return r.table.Matches(key) }

// RulesOut reports whether the checks under ids show that a key of the rule is no row's. What
// it holds is then the application's own.
func (r *Rule) RulesOut(key []byte) bool {
	return len(r.config.IDs) > 0 && r.table.KnowsKeys() && r.table.ID(string(key)) == nil
}

// ParseID returns the ID in a key, or nil if no row of the rule can have that key.
func ParseID(rule *config.Rule, shape backend.Shape, key string) backend.ID {
	return table.ParseID(rule, shape, key)
}

// LackedField returns the first of some fields that a hash of the rule cannot have, or nil.
func (r *Rule) LackedField(fields [][]byte) []byte {
	if r.config.Type != config.Hash || !r.table.IsBound() {
		return nil
	}
	isLacked := func(name []byte) bool {
		return !slices.ContainsFunc(r.table.Format().Fields, func(f backend.Field) bool { return f.Name == string(name) })
	}
	if slices.ContainsFunc(fields, isLacked) {
		r.table.RefreshFields(r.ctx) // under columns: "*", it may be a new column
	}
	if i := slices.IndexFunc(fields, isLacked); i >= 0 {
		return fields[i]
	}
	return nil
}

// SeededBy reports whether key is the rule's index.filter.
func (r *Rule) SeededBy(key []byte) bool { return len(key) > 0 && r.config.Index.Filter == string(key) }

// KeyOf returns the key that an item of the rule's filter stands for. An item is a key
// without the text before the first placeholder and after the last.
func (r *Rule) KeyOf(item []byte) string {
	return r.config.Key.Prefix() + string(item) + r.config.Key.Suffix()
}

// Knows reports whether the index may have the item. Until it is built, it may have any.
func (r *Rule) Knows(item []byte) bool { return r.index.Admits(r.KeyOf(item)) }

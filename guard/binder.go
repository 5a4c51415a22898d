package guard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"levee/backend"
	"levee/config"
	"levee/guard/table"
)

// A binder checks a rule against the schema. It tells a mistake in the rule from a database that has changed since the
// rule worked, by a backend.Proof in Redis. Only a mistake stops start-up, because the relay and the other rules would
// stop too.
type binder struct {
	*ruleBase
	// proof is the proof that this process has made, and recalled is one read from Redis. Either may be nil.
	proof, recalled atomic.Pointer[backend.Proof]
	// hasMistake is set while the database refuses a rule that has never worked.
	hasMistake atomic.Bool
	// hasUncheckedValues is set if the rule was bound while Redis was unavailable, until its cached values
	// have been checked. foreignValues says why they have failed that check, or is nil.
	hasUncheckedValues atomic.Bool
	foreignValues      atomic.Pointer[error]
}

// retry is bind for a rule that is running already.
func (b *binder) retry() error {
	_, _ = b.recall() // for the types of its keys, while the database is away
	err := b.bind(b.rules.Load())
	if err == nil || isRefusal(err) {
		b.hasMistake.Store(err != nil && !b.tolerates(err))
	}
	return err
}

// bind reads the rule's schema, and checks it against the other rules and the cached values.
func (b *binder) bind(set *ruleSet) error {
	return b.env.Table.Bind(b.ctx, func(ctx context.Context, ticket backend.Budget, loader backend.Loader) error {
		if err := cmp.Or(CheckKeys(ctx, ticket, &b.config, loader), b.checkOverlap(loader.Shape(), set.rules)); err != nil {
			return err
		}
		err := b.checkValues(ctx, set, loader.Shape(), func(ids []backend.ID) ([]backend.Row, error) { return loader.Load(ctx, ticket, ids) })
		if isRuleError(err) {
			return err
		}
		b.hasUncheckedValues.Store(err != nil)
		return nil
	})
}

// CheckKeys fails if a rule would drop the writes of keys that may well be the application's own, or hide
// rows that the application's own query finds.
func CheckKeys(ctx context.Context, ticket backend.Budget, rule *config.Rule, loader backend.Loader) error {
	if rule.FilledByClient() && rule.Absent.Reply != nil {
		for i, name := range rule.IDNames() {
			if loader.Shape().Keys[i].IgnoresCase && rule.IDs[name].Pattern == nil {
				return &backend.RuleError{Rule: rule.Name, Setting: "ids", Problem: fmt.Sprintf("the column of {%[1]s} ignores case, so absent.reply would hide"+
					" a row from a key in another case; add ids: {%[1]s: {match: collation}}, or a pattern that fits only the rows' own spelling", name)}
			}
		}
	}
	name := table.OpenPlaceholder(rule, loader.Shape())
	if name == "" || !rule.DropsWrites() {
		return nil
	}
	problem := fmt.Sprintf("{%s} takes any text, and this rule keeps nothing that a client writes to a key that it matches;"+
		" give it a pattern that none of the application's other keys fit", name)
	if scanner, scans := loader.(backend.IDScanner); scans {
		if pattern := table.SuggestPattern(ctx, ticket, scanner, slices.Index(rule.Key.Names(), name)); pattern != "" {
			problem += fmt.Sprintf("; the column's first values fit ids: {%s: {pattern: %q}}", name, pattern)
		}
	}
	return &backend.RuleError{Rule: rule.Name, Setting: "ids", Problem: problem}
}

// An overlapError is a mistake in the file, although only the schema shows it.
type overlapError struct{ *backend.RuleError }

func (e overlapError) Unwrap() error { return e.RuleError }

// checkOverlap fails if a key could belong both to this rule, with the given shape, and to
// another of the rules whose shape is known.
func (b *binder) checkOverlap(shape backend.Shape, rules []*Rule) error {
	for _, other := range rules {
		if other.ruleBase == b.ruleBase || !other.env.Table.IsBound() || other.DB() != b.config.DB {
			continue
		}
		key, overlaps := b.config.Key.Overlap(other.config.Key, shape.Integers(&b.config), other.env.Table.Shape().Integers(&other.config))
		if overlaps {
			return overlapError{&backend.RuleError{Rule: b.config.Name, Setting: "key", Problem: fmt.Sprintf(
				"overlaps rule %s: %q would belong to both; give one of them another prefix", other.Name(), key)}}
		}
	}
	return nil
}

// provenSettings is a digest of the settings that the database may refuse.
func (b *binder) provenSettings() string {
	c := &b.config
	return config.Digest(c.Name, b.env.Identity.Definition, c.Warm, fmt.Sprint(c.Mode, c.Write, c.Index.Enabled, c.Index.Confirm, b.database.settings.Feed == config.FeedRequired))
}

// currentProof returns nil until the rule has worked, here or in an earlier run.
func (b *binder) currentProof() *backend.Proof {
	known, login := b.proof.Load(), *b.database.login.Load()
	if (known != nil && known.Login == login) || !b.env.Table.IsBound() || b.hasUncheckedValues.Load() || !b.hasNeededLog() {
		return cmp.Or(known, b.recalled.Load())
	}
	keys, _ := json.Marshal(b.env.Table.Shape().Keys)
	b.proof.Store(&backend.Proof{Settings: b.provenSettings(), Facts: string(keys), Login: login})
	return b.proof.Load()
}

// NoteLogin is called with a database's settings when its password may have changed.
func (g *Guard) NoteLogin(settings config.Database) {
	g.databaseOf(&config.Rule{Database: settings.Name}).login.Store(new(settings.LoginTag()))
}

func (b *binder) hasNeededLog() bool {
	needsLog := b.config.Mode != config.ModeShadow && (b.isStrong || b.database.settings.Feed == config.FeedRequired)
	return !needsLog || b.hasCompleteLog()
}

func (r *ruleBase) hasCompleteLog() bool {
	follower := r.database.follower.Load()
	return follower != nil && follower.IsComplete(&r.config)
}

// recall returns the proof that the rule has worked on this Redis, or nil. It fails if Redis is unavailable.
func (b *binder) recall() (*backend.Proof, error) {
	if known := b.recalled.Load(); known != nil {
		return known, nil
	}
	ctx, cancel := b.env.WithCacheTimeout(b.ctx)
	defer cancel()
	p := &backend.Proof{Settings: b.provenSettings()}
	facts, err := b.env.Cache.Proof(ctx, b.config.DB, p.Settings)
	var keys []backend.KeyColumn
	if err != nil || json.Unmarshal([]byte(facts), &keys) != nil {
		return nil, err
	}
	login := *b.database.login.Load()
	hasWorked, err := b.env.Cache.Proof(ctx, b.config.DB, login)
	if err != nil {
		return nil, err
	}
	p.Facts = facts
	if hasWorked != "" {
		p.Login = login
	}
	b.recalled.Store(p)
	b.env.Table.AssumeKeys(keys)
	return p, nil
}

// tolerates reports whether Levee starts although the database has refused the rule. It does if the rule
// has worked before, or if Redis cannot say. A refused login that has never worked is taken for a typing mistake.
func (b *binder) tolerates(refusal error) bool {
	if _, isOverlap := errors.AsType[overlapError](refusal); isOverlap {
		return false
	}
	p, err := b.recall()
	return err != nil || (p != nil && (!errors.Is(refusal, backend.ErrUnfit) || p.Login != ""))
}

// HasMistake reports whether a running rule has turned out to have a mistake that would have stopped start-up.
func (g *Guard) HasMistake() bool {
	return slices.ContainsFunc(g.Rules(), func(r *Rule) bool { return r.binder.hasMistake.Load() || r.binder.foreignValues.Load() != nil })
}

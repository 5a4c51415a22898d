package guard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"levee/backend"
	"levee/config"
)

// This file tells a rule that is wrong from one whose database has changed. Only the first
// kind stops start-up, because the relay and the other rules would stop with it.

// provenSettings is a digest of those that the database may refuse.
func (r *Rule) provenSettings() string {
	c := &r.config
	return config.Digest(c.Name, r.identity.Definition, c.Warm, fmt.Sprint(c.Mode, c.Write, c.Index.Enabled, c.Index.Confirm, r.database.logRequired))
}

// currentProof returns nil until the rule has worked, here or in an earlier run.
func (r *Rule) currentProof() *backend.Proof {
	known, login := r.proof.Load(), *r.database.login.Load()
	if (known != nil && known.Login == login) || !r.table.IsBound() || r.hasUncheckedValues.Load() || !r.hasItsLog() {
		return cmp.Or(known, r.recalled.Load())
	}
	keys, _ := json.Marshal(r.table.Shape().Keys)
	r.proof.Store(&backend.Proof{Settings: r.provenSettings(), Facts: string(keys), Login: login})
	return r.proof.Load()
}

// NoteLogin takes the settings of a database whose password may have changed.
func (g *Guard) NoteLogin(settings config.Database) {
	g.databaseOf(&config.Rule{Database: settings.Name}).login.Store(new(settings.LoginTag()))
}

func (r *Rule) hasItsLog() bool {
	if !r.database.needsLog(serving([]*Rule{r})) {
		return true
	}
	follower := r.database.follower.Load()
	return follower != nil && follower.IsComplete(&r.config)
}

// recall returns the proof that the rule has worked on this Redis, or nil. It fails if Redis is away.
func (r *Rule) recall() (*backend.Proof, error) {
	if known := r.recalled.Load(); known != nil {
		return known, nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, r.database.cacheTimeout())
	defer cancel()
	p := &backend.Proof{Settings: r.provenSettings()}
	facts, err := r.cache.Proof(ctx, r.DB(), p.Settings)
	var keys []backend.KeyColumn
	if err != nil || json.Unmarshal([]byte(facts), &keys) != nil {
		return nil, err
	}
	login := *r.database.login.Load()
	hasWorked, err := r.cache.Proof(ctx, r.DB(), login)
	if err != nil {
		return nil, err
	}
	p.Facts = facts
	if hasWorked != "" {
		p.Login = login
	}
	r.recalled.Store(p)
	r.table.AssumeKeys(keys)
	return p, nil
}

// outlasts reports whether Levee goes on although the database has refused the rule. It does if the
// rule has worked before, and for now if Redis cannot say. A login that never has is taken for a slip.
func (r *Rule) outlasts(refusal error) bool {
	if _, isOverlap := errors.AsType[overlapError](refusal); isOverlap {
		return false
	}
	p, err := r.recall()
	return err != nil || (p != nil && (!errors.Is(refusal, backend.ErrUnfit) || p.Login != ""))
}

// HasMistake reports whether a rule has turned out to have one that would have stopped start-up.
func (g *Guard) HasMistake() bool {
	for _, r := range g.Rules() {
		if r.hasMistake.Load() || r.foreignValues.Load() != nil {
			return true
		}
	}
	return false
}

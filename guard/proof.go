package guard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"levee/backend"
	"levee/config"
)

// This file tells a rule that is wrong from one whose database has changed. Only the first
// kind stops start-up, because the relay and the other rules would stop with it.

// A proof is what Redis keeps of a rule that has worked.
type proof struct {
	Keys []backend.KeyColumn `json:"keys"`
	// Login tells a login that the database has since revoked from one that is mistyped.
	Login string `json:"login"`
}

// provenSettings is a digest of those that the database may refuse.
func (r *Rule) provenSettings() string {
	c := &r.config
	return config.Digest(c.Name, r.identity.Definition, c.Warm, fmt.Sprint(c.Mode, c.Write, c.Index.Enabled, c.Index.Confirm, r.database.logRequired))
}

// currentProof returns nil until the rule has worked.
func (r *Rule) currentProof() *backend.Proof {
	if known := r.proof.Load(); known != nil || !r.table.IsBound() || r.hasUncheckedValues.Load() || !r.hasItsLog() {
		return known
	}
	facts, _ := json.Marshal(proof{r.table.Shape().Keys, r.database.settings.LoginTag()})
	r.proof.Store(&backend.Proof{Settings: r.provenSettings(), Facts: string(facts)})
	return r.proof.Load()
}

func (r *Rule) hasItsLog() bool {
	if !r.database.needsLog(serving([]*Rule{r})) {
		return true
	}
	follower := r.database.follower.Load()
	return follower != nil && follower.IsComplete(&r.config)
}

// recall returns the proof that the rule has worked on this Redis, or nil. It fails if Redis is away.
func (r *Rule) recall() (*proof, error) {
	if known := r.recalled.Load(); known != nil {
		return known, nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, r.database.cacheTimeout())
	defer cancel()
	facts, err := r.cache.Proof(ctx, r.DB(), r.provenSettings())
	var p proof
	if err != nil || json.Unmarshal([]byte(facts), &p) != nil {
		return nil, err
	}
	r.recalled.Store(&p)
	r.table.AssumeKeys(p.Keys)
	return &p, nil
}

// outlasts reports whether Levee goes on although the database has refused the rule. It does if the
// rule has worked before, and for now if Redis cannot say.
func (r *Rule) outlasts(refusal error) bool {
	if _, isOverlap := errors.AsType[overlapError](refusal); isOverlap {
		return false
	}
	p, err := r.recall()
	return err != nil || (p != nil && (!errors.Is(refusal, backend.ErrUnfit) || p.Login == r.database.settings.LoginTag()))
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

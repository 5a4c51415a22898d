package guard

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/guard/compare"
	"levee/guard/failure"
)

// A Fact is one line of a report for a person.
type Fact struct{ Name, Value string }

// Explain says how the rule sees one of its keys, and compares it with the database.
// It changes nothing.
func (r *Rule) Explain(ctx context.Context, key string) ([]Fact, error) {
	if !r.env.Table.IsBound() {
		return nil, r.env.Table.WhyUnbound()
	}
	key = r.config.CacheKey(key)
	state, err := r.env.Cache.Describe(ctx, r.DB(), key)
	if err != nil {
		return nil, err
	}
	id := r.env.Table.ID(key)
	row, statement, err := explainRow(ctx, r, id)
	if err != nil {
		return nil, err
	}
	if r.config.FilledByClient() {
		return r.explainClientFill(ctx, key, state, row)
	}
	verdict, differences := explainValue(r, state.Value, row)
	return []Fact{
		{"rule", r.Name()},
		{"mode", string(r.config.Mode)},
		{"id", explainID(r, key)},
		{"index", explainIndex(r, id, key)},
		{"cache", explainCache(r, state)},
		{"age", explainAge(r, state)},
		{"ttl", explainDuration(state.TTL)},
		{"lease", explainDuration(state.Lease)},
		{"sql", statement},
		{"database", verdict},
		{"differences", strings.Join(differences, " ")},
	}, nil
}

// explainClientFill compares nothing, since Levee cannot read the value.
func (r *Rule) explainClientFill(ctx context.Context, key string, state backend.KeyState, row backend.Row) ([]Fact, error) {
	unanswered, overtaken, err := r.env.Cache.CountMisses(ctx, r.DB(), key)
	verdict := "absent"
	if row.Found {
		verdict = "present"
	}
	return []Fact{
		{"rule", r.Name()},
		{"mode", string(r.config.Mode)},
		{"fill", string(r.config.Fill)},
		{"id", explainID(r, key)},
		{"index", explainIndex(r, r.env.Table.ID(key), key)},
		{"cache", explainCache(r, state)},
		{"ttl", explainDuration(state.TTL)},
		{"unanswered", strconv.Itoa(unanswered)},
		{"overtaken", strconv.Itoa(overtaken)},
		{"provisional", explainDuration(state.Provisional)},
		{"database", verdict},
	}, err
}

// explainRow sends no statement for an ID that has failed its checks.
func explainRow(ctx context.Context, r *Rule, id backend.ID) (row backend.Row, statement string, err error) {
	if id == nil {
		return row, "", nil
	}
	rows, err := r.env.Table.Inspect(ctx, []backend.ID{id})
	if err != nil {
		r.env.Report("cannot explain", err)
		return row, "", failure.ForClient(err)
	}
	return rows[0], r.env.Table.Statement(id), rows[0].Err
}

func explainValue(r *Rule, cached []byte, row backend.Row) (verdict string, differences []string) {
	if !row.Found {
		return "absent", nil
	}
	if cached == nil {
		return "uncached", nil
	}
	differences = compare.Row(&r.config, cached, row)
	if differences != nil {
		return "differs", differences
	}
	return "same", nil
}

func explainID(r *Rule, key string) string {
	parts, _ := r.config.Key.Split([]byte(key), nil)
	var named []string
	for i, name := range r.config.Key.Names() {
		named = append(named, name+"="+string(parts[i]))
	}
	return strings.Join(named, " ")
}

func explainIndex(r *Rule, id backend.ID, key string) string {
	switch {
	case id == nil:
		return "invalid"
	case r.Keys.index == nil:
		return "off"
	case r.Keys.indexStats().Capacity == 0:
		return "building"
	case r.Keys.index.Admits(key):
		return "maybe"
	}
	return "no"
}

func explainCache(r *Rule, s backend.KeyState) string {
	switch {
	case s.Exists && s.Value == nil:
		return "not a " + r.config.Type.InRedis()
	case s.Exists && s.Recorded && s.Fresh <= 0:
		return "stale"
	case s.Exists:
		return "cached"
	case s.Absence > 0:
		return "absence"
	}
	return "missing"
}

// explainAge estimates a value's age from its remaining TTL, which includes jitter.
func explainAge(r *Rule, s backend.KeyState) string {
	if !s.Exists {
		return "none"
	}
	ttl, jitter := r.config.TTL, time.Duration(r.config.Jitter*float64(r.config.TTL))
	left, known := s.Fresh, true
	if !s.Recorded {
		left, known = s.TTL, s.TTL >= 0 && r.config.Stale == 0
	}
	if !known || s.Provisional > 0 || left > ttl+jitter {
		return "unknown"
	}
	least := ttl - left
	return fmt.Sprint(max(0, least).Truncate(time.Second), " to ", (least + jitter + time.Second).Truncate(time.Second))
}

func explainDuration(d time.Duration) string {
	if d <= 0 {
		return "none"
	}
	return d.String()
}

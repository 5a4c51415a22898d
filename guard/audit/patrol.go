package audit

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/failure"
)

const (
	// Up to patrolKeys keys from each step of a scan are watched for patrolWatch.
	patrolKeys, patrolWatch = 50, time.Second
	// patrolStepPause follows each step of a scan, and patrolScanPause each scan.
	patrolStepPause, patrolScanPause = 100 * time.Millisecond, 5 * time.Second
)

// A PatrolCache lists keys, and shows their values.
type PatrolCache interface {
	EditCache
	ScanKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error
}

// A Patrol looks for changes in place that no command shows: those of a script that
// builds its own keys, or of a client that goes past Levee. It walks slowly through the
// rule's keys, and looks for a value that moves while its row stays.
type Patrol struct {
	Rule         *config.Rule
	Cache        PatrolCache
	Table        EditTable
	CacheTimeout time.Duration
	// Found is called for each such key.
	Found  func(key string)
	Report failure.Report
}

// Run needs the Table to be bound, and returns once ctx has ended.
func (p Patrol) Run(ctx context.Context) {
	for {
		err := p.Cache.ScanKeys(ctx, p.Rule.DB, p.Rule.Key.Prefix(), func(keys []string, _ time.Duration) error {
			pause.For(ctx, patrolStepPause)
			return p.watch(ctx, p.sample(keys))
		})
		if err != nil {
			p.Report("cannot look for keys that are changed in place", err)
		}
		if !pause.For(ctx, patrolScanPause) {
			return
		}
	}
}

// sample picks keys that can have a row, in random order.
func (p Patrol) sample(keys []string) []string {
	keys = slices.DeleteFunc(keys, func(key string) bool { return p.Table.ID(key) == nil })
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return keys[:min(len(keys), patrolKeys)]
}

// watch looks closer at the first of the keys whose value moves.
func (p Patrol) watch(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	before, err := p.snapshots(ctx, keys)
	if err != nil {
		return err
	}
	pause.For(ctx, patrolWatch)
	after, err := p.snapshots(ctx, keys)
	if err != nil {
		return err
	}
	for i, key := range keys {
		// With a new expiry it has been replaced, and may just have gone stale since.
		if compare.Moved(before[i], after[i]) && before[i].Expires == after[i].Expires {
			return p.compareWithRow(ctx, key)
		}
	}
	return nil
}

// compareWithRow reports a key that differs from a row that has long been the same. A
// value that follows its row differs only for a moment:
//
//	A:      commits 6
//	patrol: finds that the key holds 5
//	A:      sets the key to 6
func (p Patrol) compareWithRow(ctx context.Context, key string) error {
	ids := []backend.ID{p.Table.ID(key)}
	before, err := p.Table.LoadInBackground(ctx, budget.ForAudit, ids)
	if err != nil || !before[0].Found {
		return err
	}
	pause.For(ctx, patrolWatch)
	now, err := p.snapshots(ctx, []string{key})
	if err != nil || now[0].Value == nil {
		return err
	}
	after, err := p.Table.LoadInBackground(ctx, budget.ForAudit, ids)
	if err != nil {
		return err
	}
	row := after[0]
	if row.Found && row.Cacheable && bytes.Equal(row.Value, before[0].Value) && compare.Differs(p.Rule, now[0].Value, row) {
		p.Found(key)
	}
	return nil
}

func (p Patrol) snapshots(ctx context.Context, keys []string) ([]backend.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, p.CacheTimeout)
	defer cancel()
	return p.Cache.Snapshots(ctx, p.Rule.DB, keys)
}

package index

import (
	"context"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/guard/budget"
)

const (
	// progressInterval is the time between log lines during a build.
	progressInterval = 5 * time.Second
	// tailInterval is the least time between two scans of the table's tail.
	tailInterval = 250 * time.Millisecond
	// A build that is brought forward waits restFactor times as long as the last build took.
	restFactor = 3
	// maxRetryDelay caps the growing pause between failed builds.
	maxRetryDelay = 30 * time.Second
)

// runBuilds does all scans of the table. It calls built after each build, and at its end.
func (x *Index) runBuilds(ctx context.Context, built func()) {
	defer built()
	next, retryDelay := time.NewTimer(0), pause.Retry
	// rest is the pause before a build that is brought forward, so that a series of gaps in the log does not
	// keep the database scanning. It is 0 while the next build is as early as it may be.
	var rest time.Duration
	for {
		select {
		case <-next.C:
			started := time.Now()
			if err := panics.AsError(func() error { return x.build(ctx) }); err != nil {
				x.Report("cannot build the index", err)
				next.Reset(retryDelay)
				retryDelay = min(2*retryDelay, maxRetryDelay)
			} else {
				next.Reset(x.Rule.Index.Rebuild)
				retryDelay, rest = pause.Retry, max(pause.Retry, restFactor*time.Since(started))
			}
			built()
		case <-x.checkOutdated:
			asked := x.rebuildAsked.Swap(false)
			if rest > 0 && (asked || x.isOutdated(ctx)) {
				next.Reset(min(rest, x.Rule.Index.Rebuild))
				rest = 0
			}
		case <-x.grown:
			if err := x.scanTail(ctx); err != nil {
				x.Report("cannot add new IDs to the index", err)
			}
			pause.For(ctx, tailInterval)
		case <-ctx.Done():
			return
		}
	}
}

// isOutdated reports whether, since the last build began, the log has had a gap or
// the shared filter has been replaced.
func (x *Index) isOutdated(ctx context.Context) bool {
	if x.gaps.Load() != x.gapsScanned.Load() {
		return true
	}
	if x.Rule.Index.Confirm {
		return false
	}
	shared, err := x.testShared(ctx, nil)
	return err == nil && !x.trusts(shared)
}

// build replaces the filter. It notes the gaps and the shared filter before it scans,
// because a scan makes up only for what was lost before it began:
//
//	build: scans past ID 5
//	A:     inserts row 5, in a way that the log cannot map
//	build: ends, and takes the index for complete
func (x *Index) build(ctx context.Context) error {
	started, gaps := time.Now(), x.gaps.Load()
	expected, err := budget.Ask(ctx, x.Budget, budget.ForScan, x.Table.Estimate)
	if err != nil {
		return err
	}
	span, err := x.readSpan(ctx)
	if err != nil {
		return err
	}
	shared := x.sharedIdentity(ctx)
	expected = max(expected, x.filter.Stats().IDs)
	err = x.filter.Build(expected, func(add func(key []byte)) error {
		return x.Table.ScanKeys(ctx, nil, x.withProgress(add, started, expected))
	})
	if err != nil {
		return err
	}
	x.sharedAtBuild.Store(shared)
	x.gapsScanned.Store(gaps)
	x.span.Store(&span)
	stats := x.filter.Stats()
	x.Log.Info("index built", "ids", stats.IDs, "bytes", stats.Bytes, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

// readSpan returns the range of the table's IDs, or none if that is not cheap.
func (x *Index) readSpan(ctx context.Context) (backend.Range, error) {
	if !x.Table.Shape().Ranged {
		return backend.Range{}, nil
	}
	return budget.Ask(ctx, x.Budget, budget.ForScan, x.Table.Range)
}

// withProgress wraps add, so that a long build logs how far it has come.
func (x *Index) withProgress(add func(key []byte), started time.Time, expected int) func(key []byte) {
	seen, logged := 0, started
	return func(key []byte) {
		add(key)
		seen++
		if seen%1024 == 0 && time.Since(logged) > progressInterval {
			x.Log.Info("building the index", "ids", seen, "expected", expected)
			logged = time.Now()
		}
	}
}

// scanTail adds the IDs above the last scan's maximum, so that new rows need no
// check. Those that commit out of order are left to the checks.
func (x *Index) scanTail(ctx context.Context) error {
	span, err := x.readSpan(ctx)
	if err != nil {
		return err
	}
	var after backend.ID
	if top := x.span.Load().Max; top != "" {
		after = backend.ID{top}
	}
	if err := x.Table.ScanKeys(ctx, after, x.filter.Add); err != nil {
		return err
	}
	x.span.Store(&span)
	return nil
}

// noteMaximum asks for a scan of the table's tail if id is a new maximum.
func (x *Index) noteMaximum(id string) {
	top := x.span.Load().Max
	if !x.IsFollowed() && (top == "" || backend.CompareIntegers(id, top) > 0) {
		x.grown.Send()
	}
}

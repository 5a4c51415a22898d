// Package clientfill makes an application's own "GET, compute, SET" safe, without reading the values. One
// reader of a missing key computes it while the others wait, and a value that a change has overtaken is not stored.
//
//	miss ─→ nobody is computing the key ─→ nil, and this reader is
//	     ─→ somebody is ─→ wait for the SET, up to fill_wait, then nil
//	SET  ─→ the key has changed after a miss that is still unanswered ─→ OK, and nothing is stored
//	     ─→ it has changed within max_lag ─→ stored until that has passed
//	     ─→ stored, with the client's TTL plus jitter
//
// A SET may come on another connection or instance than its miss, so the misses are counted in Redis.
package clientfill

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/failure"
	"levee/guard/miss"
	"levee/guard/queue"
	"levee/guard/tags"
	"levee/guard/worker"
)

const (
	// maxRequests bounds the commands whose misses wait for Redis, and requestsPerTrip those of one round trip.
	maxRequests, requestsPerTrip = 100_000, 256
)

// A Retractor deletes provisional values when their time is up, even if a client has moved their expiry.
type Retractor interface {
	Add(fill backend.ProvisionalFill)
}

// A Filler answers the misses, and judges the SETs, of one rule. It is safe for concurrent use.
type Filler struct {
	*worker.Env
	tags       *tags.Index
	parents    *tags.Parents
	retractor  Retractor
	requests   *queue.Queue[*request]
	watches    watches
	patience   patience
	dropPoints atomic.Int32
	dropLog    rate.Sometimes
	// Refresher is nil unless the rule has refresh_ahead.
	Refresher *Refresher
}

// New returns a Filler that holds its misses until Run is called.
func New(env *worker.Env, tags *tags.Index, parents *tags.Parents, retractor Retractor) *Filler {
	f := &Filler{Env: env, tags: tags, parents: parents, retractor: retractor, requests: queue.New[*request](maxRequests)}
	f.watches.byKey, f.patience.Env, f.dropLog.Interval = map[string]*watch{}, env, failure.AdviceInterval
	if env.Rule.RefreshAhead > 0 {
		f.Refresher = newRefresher(env)
	}
	return f
}

// Run returns once ctx has ended. It needs no schema.
func (f *Filler) Run(ctx context.Context) {
	var workers panics.Group
	defer workers.Wait()
	if f.Refresher != nil {
		workers.Keep(ctx, f.Refresher.run)
	}
	f.requests.Serve(ctx, func() int { return requestsPerTrip }, func(all []*request) { f.send(ctx, all) })
}

// A Reader is the connection that a miss has come on.
type Reader struct {
	// Connection is as in backend.ClientMiss.
	Connection string
	// Interrupted is closed once a wait would hold up another command of the connection.
	Interrupted <-chan struct{}
}

// Resolve answers misses that have come together. Of each, only the Key and the Mode are set.
//
// A reader that has to compute one key waits for no other, or two readers could wait for each other.
func (f *Filler) Resolve(reader Reader, misses []backend.ClientMiss) []miss.Answer {
	answers := make([]miss.Answer, len(misses))
	places := make([]int, len(misses))
	for i := range misses {
		misses[i].Connection, places[i] = reader.Connection, i
	}
	w := wait{Filler: f, reader: reader, deadline: time.Now().Add(f.Rule.FillWait)}
	for mayWait := w.isAllowed(); len(misses) > 0; mayWait = mayWait && len(misses) > 0 && w.await(misses[0].Key) {
		for i := range misses {
			if !mayWait && misses[i].Mode == backend.MayWait {
				misses[i].Mode = backend.CannotWait
			}
		}
		waiting := 0
		for i, result := range f.track(misses) {
			switch {
			case result.Value != nil:
				answers[places[i]] = miss.Answer{Outcome: miss.Hit, Value: result.Value, Found: true, Stored: true}
			case result.MustWait:
				misses[waiting], places[waiting] = misses[i], places[i]
				waiting++
			default:
				answers[places[i]], mayWait = miss.Answer{Outcome: miss.Computed}, false
			}
		}
		misses, places = misses[:waiting], places[:waiting]
	}
	w.end(!slices.ContainsFunc(answers, func(a miss.Answer) bool { return !a.Found }))
	return answers
}

// A request is misses on their way to Redis.
type request struct {
	misses  []backend.ClientMiss
	results chan []backend.MissResult
}

// track shares a round trip with other readers. If Redis fails, the reader gets nil, as it would without Levee.
func (f *Filler) track(misses []backend.ClientMiss) []backend.MissResult {
	r := &request{slices.Clone(misses), make(chan []backend.MissResult, 1)}
	if len(f.requests.Push(r)) == 0 {
		select {
		case results := <-r.results:
			return results
		case <-time.After(f.Timeout):
		}
	}
	return make([]backend.MissResult, len(misses))
}

func (f *Filler) send(ctx context.Context, all []*request) {
	var misses []backend.ClientMiss
	for _, r := range all {
		misses = append(misses, r.misses...)
	}
	ctx, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	if err := f.tagMisses(ctx, misses); err != nil {
		f.Report("cannot tag the keys that the application is to compute", err)
	}
	results, err := f.Cache.TrackMisses(ctx, f.Rule.DB, backend.MissOptions{Wait: f.Rule.FillWait, Ahead: f.Rule.RefreshAhead}, misses)
	if err != nil {
		f.Report("cannot count misses, so only max_lag guards their values", err)
	}
	for _, r := range all {
		r.results <- results[:len(r.misses)]
		results = results[len(r.misses):]
	}
}

// tagMisses lists the keys before their clients read any row, so that a change finds their misses.
func (f *Filler) tagMisses(ctx context.Context, misses []backend.ClientMiss) error {
	var keys []string
	var recent []*time.Duration
	for i := range misses {
		if m := &misses[i]; m.Mode != backend.OnlyLooks {
			keys, recent = append(keys, m.Key), append(recent, &m.Recent)
		}
	}
	return f.tag(ctx, keys, recent)
}

// UsesTags reports whether a key has to be tagged before it is stored.
func (f *Filler) UsesTags() bool { return f.Rule.HasUnknownKeys() }

// tag lists keys under their tags, and sets for each how much longer its tags' last change is recent.
func (f *Filler) tag(ctx context.Context, keys []string, recent []*time.Duration) error {
	if !f.UsesTags() || len(keys) == 0 {
		return nil
	}
	times, err := f.tags.Add(ctx, tags.ByRow(f.Rule, keys))
	for i, left := range times {
		*recent[i] = left
	}
	return err
}

// TagWritten lists keys that a command other than a SET may give a value.
func (f *Filler) TagWritten(ctx context.Context, keys []string) error {
	ctx, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	_, err := f.tags.Add(ctx, tags.ByRow(f.Rule, keys))
	return err
}

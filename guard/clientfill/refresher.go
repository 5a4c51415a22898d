package clientfill

import (
	"context"
	"time"

	"levee/guard/agenda"
	"levee/guard/queue"
	"levee/guard/worker"
)

// maxUninspected bounds the keys whose TTL is still to be read, and keysPerTrip those of one round trip.
const maxUninspected, keysPerTrip = 20_000, 512

// A Refresher knows when the keys that are read expire, so that one reader can be given nil shortly before. It
// learns that in the background, and Redis has the last word.
type Refresher struct {
	*worker.Env
	// nextCheck has when each key needs attention again, and expiry when its value expires.
	nextCheck, expiry *agenda.Agenda
	toInspect         *queue.Queue[string]
}

func newRefresher(env *worker.Env) *Refresher {
	return &Refresher{Env: env, nextCheck: agenda.New(agenda.Large), expiry: agenda.New(agenda.Large), toInspect: queue.New[string](maxUninspected)}
}

// TakeDue is called for each read, and reports whether this one should offer to refresh the key. It does not block.
func (r *Refresher) TakeDue(key []byte, now time.Time) bool {
	if r.nextCheck.Pending(key, now) {
		return false
	}
	retry := r.Rule.RefreshAhead / 2
	if r.expiry.Pending(key, now) {
		r.nextCheck.Set(key, retry)
		r.expiry.Set(key, -retry) // forgets it, so that the next check reads the TTL again
		return true
	}
	r.nextCheck.Set(key, min(retry, time.Second))
	r.toInspect.Push(string(key))
	return false
}

func (r *Refresher) run(ctx context.Context) {
	for r.toInspect.Wait(ctx) {
		r.inspect(ctx, r.toInspect.Take(keysPerTrip))
	}
}

func (r *Refresher) inspect(ctx context.Context, keys []string) {
	ctx, cancel := r.WithCacheTimeout(ctx)
	defer cancel()
	ttls, err := r.Cache.TTLs(ctx, r.Rule.DB, keys)
	if err != nil {
		r.Report("cannot refresh", err)
	}
	for i, ttl := range ttls {
		if ttl > 0 {
			r.expiry.Set([]byte(keys[i]), ttl)
			r.nextCheck.Set([]byte(keys[i]), max(ttl-r.Rule.RefreshAhead, 0))
		}
	}
}

package follow

import (
	"hash/maphash"
	"sync/atomic"

	"levee/config"
)

// deletions numbers the deletes of a strong rule's keys, once Redis has acknowledged them. Keys
// that share a slot count as one key, which can cost a needless miss.
type deletions struct {
	// isCaughtUp is a copy of coherence.Watch.IsCaughtUp that any goroutine may read.
	isCaughtUp atomic.Bool
	seed       maphash.Seed
	count      atomic.Uint64
	// lastGap is the number in this sequence at which isCaughtUp last became false.
	lastGap atomic.Uint64
	// lastAny is the number of the last delete whose keys are not known.
	lastAny atomic.Uint64
	last    [2048]atomic.Uint64
}

func (d *deletions) slot(hash uint64) *atomic.Uint64 { return &d.last[hash%uint64(len(d.last))] }

func (d *deletions) note(keys []string) {
	number := d.count.Add(1)
	for _, key := range keys {
		d.slot(maphash.String(d.seed, key)).Store(number)
	}
}

// noteAny records that any key may have been deleted.
func (d *deletions) noteAny() { d.lastAny.Store(d.count.Add(1)) }

// publishCaughtUp must be called after each input that may have changed the Watch's IsCaughtUp.
func (v *invalidator) publishCaughtUp() {
	d := v.deletions
	switch {
	case d == nil || d.isCaughtUp.Load() == v.watch.IsCaughtUp():
	case v.watch.IsCaughtUp():
		v.Local.InvalidateAll()
		d.isCaughtUp.Store(true)
	default:
		d.isCaughtUp.Store(false)
		d.lastGap.Store(d.count.Add(1))
	}
}

// A DeleteSnapshot lets a strong read go to Redis without waiting for its Barrier. It is taken before the read, and
// consulted once the Barrier has passed. The read is fresh unless its key's delete came in between:
//
//	A:   commits
//	B:   reads the old value
//	log: deletes the key, and lets B's Barrier pass
type DeleteSnapshot struct {
	deletions *deletions
	count     uint64
}

// SnapshotDeletes takes a DeleteSnapshot for a strong rule. It reports false while changes from before
// this instance's stream may be left in Redis.
func (f *Follower) SnapshotDeletes(rule *config.Rule) (DeleteSnapshot, bool) {
	v := f.byRule[rule]
	if v == nil {
		return DeleteSnapshot{}, false
	}
	c := DeleteSnapshot{v.deletions, v.deletions.count.Load()}
	return c, v.deletions.isCaughtUp.Load()
}

// IsLatest reports whether there has been no delete and no gap since the snapshot was taken.
func (c DeleteSnapshot) IsLatest() bool { return c.deletions.count.Load() == c.count }

// HasGap reports whether a change since the snapshot may have gone without a delete.
func (c DeleteSnapshot) HasGap() bool { return c.deletions.lastGap.Load() > c.count }

// HasDeleted reports whether key may have been deleted since the snapshot.
func (c DeleteSnapshot) HasDeleted(key []byte) bool {
	return c.deletions.lastAny.Load() > c.count || c.deletions.slot(maphash.Bytes(c.deletions.seed, key)).Load() > c.count
}

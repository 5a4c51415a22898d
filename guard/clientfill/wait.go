package clientfill

import (
	"context"
	"sync"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/guard/worker"
)

const (
	// A key that readers wait for is looked at again after these delays.
	firstPoll, lastPoll = time.Millisecond, 16 * time.Millisecond
	// A wait in vain adds vainPoints, and one that gets a value takes one away. At maxPoints, a rule's readers do not
	// wait for restTime. That takes five in a row, or over a third of all.
	vainPoints, maxPoints, restTime = 2, 10, time.Minute
)

// A wait is one reader's time with fill_wait.
type wait struct {
	*Filler
	reader                  Reader
	deadline                time.Time
	hasBegun, isInterrupted bool
}

func (w *wait) isAllowed() bool {
	select {
	case <-w.reader.Interrupted:
		return false
	default:
		return w.Rule.FillWait > 0 && !w.HasStoppedWaiting()
	}
}

// await returns once nobody is computing the key, or the reader has to go on. It reports whether the reader may wait again.
func (w *wait) await(key string) bool {
	w.hasBegun = true
	ended, leave := w.watch(key)
	defer leave()
	select {
	case <-ended:
		return time.Now().Before(w.deadline)
	case <-time.After(time.Until(w.deadline)):
	case <-w.reader.Interrupted:
		w.isInterrupted = true
	}
	return false
}

func (w *wait) end(gotValues bool) {
	switch {
	case !w.hasBegun:
	case gotValues:
		w.Metrics.WaitsFilled.Inc()
		w.patience.noteFilled()
	case !w.isInterrupted:
		w.Metrics.WaitsInVain.Inc()
		w.patience.noteVain()
	}
}

// watches has the keys that readers wait for. All the readers of a key share one poll.
type watches struct {
	mu    sync.Mutex // guards byKey, and each watch's readers
	byKey map[string]*watch
}

// A watch lasts until nobody is computing its key, or its last reader leaves. It carries no value, because
// its last poll may be older than a reader's own miss.
type watch struct {
	context.Context
	end     context.CancelFunc
	readers int
}

// watch returns a channel that is closed when the key's watch ends. The caller must call leave.
func (f *Filler) watch(key string) (ended <-chan struct{}, leave func()) {
	ws := &f.watches
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byKey[key]
	if w == nil || w.Err() != nil {
		w = &watch{}
		w.Context, w.end = context.WithCancel(context.Background())
		ws.byKey[key] = w
		go panics.Contain(func() { f.poll(key, w) })
	}
	w.readers++
	return w.Done(), func() { ws.leave(key, w) }
}

func (f *Filler) poll(key string, w *watch) {
	defer w.end()
	for delay := firstPoll; pause.For(w, delay); delay = min(2*delay, lastPoll) {
		if !f.track([]backend.ClientMiss{{Key: key, Mode: backend.OnlyLooks}})[0].MustWait {
			return
		}
	}
}

func (ws *watches) leave(key string, w *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.readers--
	if w.readers > 0 {
		return
	}
	w.end()
	if ws.byKey[key] == w {
		delete(ws.byKey, key)
	}
}

// patience stops a rule's waits while they bring nothing, as when the application never SETs, reads
// twice around a mutex of its own, or needs longer than fill_wait.
type patience struct {
	*worker.Env

	mu sync.Mutex // guards the rest
	// Waits in vain that overlap add to points only once, since one worker's death ends many.
	points   int
	lastVain time.Time
}

// HasStoppedWaiting reports whether readers get nil at once, because their waits keep ending in vain.
func (f *Filler) HasStoppedWaiting() bool {
	p := &f.patience
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.points == maxPoints && time.Since(p.lastVain) < restTime
}

func (p *patience) noteFilled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.points = max(p.points-1, 0)
}

func (p *patience) noteVain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.lastVain) < p.Rule.FillWait/2 {
		return
	}
	before := p.points
	p.points, p.lastVain = min(p.points+vainPoints, maxPoints), time.Now()
	if before < maxPoints && p.points == maxPoints {
		p.Log.Warn("waits for another reader's SET keep ending in vain, so readers get nil at once; one wait is tried each minute",
			"fix", "if the application needs longer than fill_wait, raise that; if it has a mutex of its own, remove that or set fill_wait: 0")
	}
}

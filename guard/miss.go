package guard

import (
	"errors"
	"sync"
	"time"

	"levee/backend"
	"levee/config"
)

// The failures that a client is told of. Their causes go to the log, because
// those can name hosts, users and tables.
var (
	ErrDatabase   = errors.New("the database did not answer; see Levee's log")
	ErrTimeout    = errors.New("no answer from the database within mysql.timeout")
	ErrOverloaded = errors.New("too many misses are waiting for the database")
)

// A Miss is a guarded key that Redis did not have.
type Miss struct {
	Rule *Rule
	Key  string
	// Fill is false if the key must be left missing.
	Fill bool
	// Offline is set if Redis did not miss the key, but could not be asked.
	Offline bool
}

// Outcome is how a guarded read ended.
type Outcome int

// The outcomes, which label levee_reads_total.
const (
	// Failed is a miss that could not be resolved.
	Failed Outcome = iota
	// Hit is a value from Redis.
	Hit
	// Loaded is a value from the database.
	Loaded
	// Absent is a row that a load did not find, now or earlier.
	Absent
	// Rejected is an ID that the checks or the index ruled out.
	Rejected
	// Local is a value from this process's memory.
	Local
	outcomes
)

func (o Outcome) String() string {
	return [outcomes]string{"error", "hit", "loaded", "absent", "rejected", "local"}[o]
}

// An Answer is what to tell the client about a Miss.
type Answer struct {
	Outcome Outcome
	// Value is the reply if Found is set. Several answers may share it.
	Value []byte
	Found bool
	Err   error
	// Stored is set if Redis now holds Value.
	Stored bool
}

// Resolve answers each miss within mysql.timeout.
func (g *Guard) Resolve(misses []Miss) []Answer {
	call := &resolution{
		deadline: time.Now().Add(g.timeout),
		answers:  make([]Answer, len(misses)),
		pending:  len(misses),
		done:     make(chan struct{}),
	}
	// A rule gets all its misses at once, so that they share statements.
	byRule := map[*Rule][]*waiter{}
	waiters := make([]waiter, len(misses))
	for i, m := range misses {
		call.answers[i].Err = ErrTimeout
		waiters[i] = waiter{Miss: m, call: call, place: i}
		byRule[m.Rule] = append(byRule[m.Rule], &waiters[i])
	}
	for r, waiters := range byRule {
		r.resolve(waiters)
	}
	answers := call.wait()
	took := (g.timeout - time.Until(call.deadline)).Seconds()
	for i, m := range misses {
		m.Rule.finish(m.Key, &answers[i])
		m.Rule.hot.note([]byte(m.Key))
		m.Rule.metrics.missDuration.Observe(took)
	}
	return answers
}

func (r *Rule) resolve(waiters []*waiter) {
	if r.drainer != nil {
		waiters = r.drainer.answerPending(waiters)
	}
	b := r.bound.Load()
	var admitted, rejected []*waiter
	for _, w := range waiters {
		if b == nil {
			w.answer(Answer{Err: ErrDatabase})
			continue
		}
		switch w.id = r.parse(b, w.Key); {
		case w.id == nil:
			w.answer(Answer{Outcome: Rejected})
		case r.index == nil || r.index.admits(w.Key):
			admitted = append(admitted, w)
		default:
			rejected = append(rejected, w)
		}
	}
	r.loader.join(admitted)
	if len(rejected) > 0 {
		r.index.confirm(rejected)
	}
}

// finish counts an answer, and gives it the form that the rule asks for.
func (r *Rule) finish(key string, a *Answer) {
	r.metrics.reads[a.Outcome].Inc()
	switch a.Outcome {
	case Absent, Rejected:
		if reply := r.config.Absent.Reply; reply != nil {
			a.Value, a.Found = []byte(*reply), true
		} else {
			r.echoes.absent.set([]byte(key), echoTime)
		}
	case Failed:
		if r.config.OnError == config.OnErrorMiss {
			a.Err = nil
		}
	}
}

// A resolution is one call of Resolve.
type resolution struct {
	deadline time.Time
	done     chan struct{}

	mu      sync.Mutex // guards answers and pending
	answers []Answer   // nil once the caller has taken them
	pending int
}

func (c *resolution) wait() []Answer {
	timer := time.NewTimer(time.Until(c.deadline))
	defer timer.Stop()
	select {
	case <-c.done:
	case <-timer.C:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	answers := c.answers
	c.answers = nil
	return answers
}

// A waiter is one miss on its way to an answer.
type waiter struct {
	Miss
	id    backend.ID
	call  *resolution
	place int
	// absent is set while a check confirms the key's cached absence, and found once
	// a check has found its row. They belong to the step that has the waiter.
	absent, found bool
}

// presume sets what the caller is told if no answer comes in time.
func (w *waiter) presume(a Answer) {
	c := w.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answers != nil {
		c.answers[w.place] = a
	}
}

func (w *waiter) answer(a Answer) {
	c := w.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answers == nil {
		return
	}
	c.answers[w.place] = a
	if c.pending--; c.pending == 0 {
		close(c.done)
	}
}

// expired reports whether the caller has stopped waiting.
func (w *waiter) expired() bool { return time.Until(w.call.deadline) <= 0 }

func answerAll(waiters []*waiter, a Answer) {
	for _, w := range waiters {
		w.answer(a)
	}
}

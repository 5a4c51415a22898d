package miss

import (
	"sync"
	"time"

	"levee/backend"
	"levee/guard/failure"
	"levee/guard/split"
)

// A Group is misses that one caller waits for together.
type Group struct {
	client   *split.Quota
	deadline time.Time
	done     chan struct{}

	waiters []Waiter

	mu         sync.Mutex // guards the rest, and changes of the waiters' trust
	answers    []Answer   // nil once the caller has taken them
	unanswered int
}

// TrustAbsence reports whether a cached absence may be the answer without a check, as when the database is away.
type TrustAbsence func() bool

// NewGroup returns a Group of n waiters, which the caller fills in.
func NewGroup(client *split.Quota, n int, deadline time.Time) (*Group, []*Waiter) {
	g := &Group{client: client, deadline: deadline, done: make(chan struct{}), waiters: make([]Waiter, n), answers: make([]Answer, n), unanswered: n}
	waiters := make([]*Waiter, n)
	for i := range n {
		g.answers[i].Err = failure.ErrTimeout
		g.waiters[i] = Waiter{group: g, place: i}
		waiters[i] = &g.waiters[i]
	}
	return g, waiters
}

// Wait returns one Answer per waiter, once all have one or the deadline has passed.
func (g *Group) Wait() []Answer {
	select {
	case <-g.done:
	case <-time.After(time.Until(g.deadline)):
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	answers := g.answers
	g.answers = nil
	for i := range answers {
		if trust := g.waiters[i].trust; trust != nil && trust() {
			answers[i] = Answer{Outcome: Absent}
		}
	}
	return answers
}

// A Waiter is one miss on its way to an answer. It belongs to one step at a time,
// which either answers it or passes it on.
type Waiter struct {
	Key string
	// ID is set once the key has passed the rule's ID checks.
	ID backend.ID
	// Fill is false if the key must be left missing.
	Fill bool
	// AwaitsFill is set if the answer has to say whether the key is Stored.
	AwaitsFill bool
	// Offline is set if Redis did not miss the key, but could not be asked.
	Offline bool

	group *Group
	place int

	// trust is nil unless the waiter is unanswered, and the key's absence is cached.
	trust    TrustAbsence
	rowFound bool
}

// Answer ends the wait. It must be called at most once.
func (w *Waiter) Answer(a Answer) {
	g := w.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.answers == nil {
		return
	}
	g.answers[w.place], w.trust = a, nil
	g.unanswered--
	if g.unanswered == 0 {
		close(g.done)
	}
}

// AnswerAll gives each waiter the same Answer.
func AnswerAll(waiters []*Waiter, a Answer) {
	for _, w := range waiters {
		w.Answer(a)
	}
}

// Client identifies the client whose miss w is.
func (w *Waiter) Client() *split.Quota { return w.group.client }

// Expired reports whether the caller has stopped waiting.
func (w *Waiter) Expired() bool { return time.Until(w.group.deadline) <= 0 }

// NoteCachedAbsence records that the key's absence is cached.
func (w *Waiter) NoteCachedAbsence(trust TrustAbsence) {
	w.group.mu.Lock()
	defer w.group.mu.Unlock()
	w.trust = trust
}

// NoteRowFound records that a check has found the row, which overrules any absence.
func (w *Waiter) NoteRowFound() {
	w.group.mu.Lock()
	defer w.group.mu.Unlock()
	w.trust, w.rowFound = nil, true
}

// AbsenceCached reports whether the waiter has found a cached absence that no check has overruled.
func (w *Waiter) AbsenceCached() bool { return w.trust != nil }

// RowFound reports whether a check has found the row.
func (w *Waiter) RowFound() bool { return w.rowFound }

// AnswerNoRow ends a check that did not find the row.
func (w *Waiter) AnswerNoRow() {
	if w.AbsenceCached() {
		w.Answer(Answer{Outcome: Absent})
	} else {
		w.Answer(Answer{Outcome: Rejected})
	}
}

// AnswerUnchecked ends a check that the database did not answer.
func (w *Waiter) AnswerUnchecked(err error) {
	if w.AbsenceCached() && w.trust() {
		w.Answer(Answer{Outcome: Absent})
	} else {
		w.Answer(Answer{Err: failure.ForClient(err)})
	}
}

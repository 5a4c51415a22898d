// Package budget bounds the connections and statements that an instance asks of one
// database. No traffic exceeds it. Neither background work, such as a flood of bogus
// IDs, nor a slow rule can keep another rule's load or write waiting.
package budget

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"levee/backend"
	"levee/config"
	"levee/guard/failure"
)

const (
	// BackgroundTimeout bounds a step such as one page of a scan, its wait for the
	// budget included.
	BackgroundTimeout = time.Minute
	// burstShare is the part of a second's statements that may be sent at once.
	burstShare = 20
	// minBurst lets the statements of one load go together.
	minBurst = 3
)

// A Budget limits the connections and statements of one database. Everything but the loads and writes that a client
// waits for also draws on a second allowance, of half the size. Statements that are expected to wait draw on a third, of
// a quarter of the connections.
type Budget struct {
	// section is where the configuration has the limits.
	section               string
	all, background, slow allowance
}

type allowance struct {
	conns      *conns
	statements *rate.Limiter
}

// New returns a Budget of a database's MaxConns connections and MaxQPS statements a second.
func New(settings config.Database) *Budget {
	conns, qps := settings.MaxConns, settings.MaxQPS
	return &Budget{section: settings.Section(), all: newAllowance(conns, qps), background: newAllowance(conns/2, qps/2), slow: newAllowance(max(1, conns/4), qps)}
}

// newAllowance takes the burst out of the rate, so that no one second has more
// than qps statements.
func newAllowance(conns, qps int) allowance {
	burst := max(minBurst, qps/burstShare)
	return allowance{conns: newConns(conns), statements: rate.NewLimiter(rate.Limit(qps-burst), burst)}
}

// An Account draws on a Budget for one rule, or for the log, and counts its statements.
type Account struct {
	budget     *Budget
	statements func(Purpose) prometheus.Counter
	isSlow     bool
	// together has, for each purpose, the most statements that a Ticket has sent in its first round trip. Admit waits
	// for that many.
	together [Purposes]atomic.Int32
}

// Account opens an Account, whose statements go to the counter of their purpose.
func (b *Budget) Account(statements func(Purpose) prometheus.Counter) *Account {
	return &Account{budget: b, statements: statements}
}

// ForSlowWork returns a second Account of the same rule, for the statements that are
// expected to take long.
func (a *Account) ForSlowWork() *Account {
	return &Account{budget: a.budget, statements: a.statements, isSlow: true}
}

// MaxConns returns the most connections of the whole Budget.
func (a *Account) MaxConns() int { return a.budget.all.conns.size }

// Admit waits for a connection, and for the right to send the first statements.
func (a *Account) Admit(ctx context.Context, p Purpose) (*Ticket, error) {
	needed := []*allowance{&a.budget.background, &a.budget.all}
	switch {
	case a.isSlow:
		needed[0] = &a.budget.slow
	case p.isUrgent():
		needed = needed[1:]
	}
	t := &Ticket{holder: holder{a, p}, statements: a.statements(p), prepaid: max(1, int(a.together[p].Load()))}
	for i, next := range needed {
		if err := next.conns.take(ctx, t.holder); err != nil {
			t.Release()
			return nil, fmt.Errorf("wait for %s.max_conns: %w", a.budget.section, err)
		}
		t.held = needed[:i+1]
	}
	if err := t.pay(ctx, t.prepaid); err != nil {
		t.Release()
		return nil, err
	}
	return t, nil
}

// Run does one step of work on a Ticket of its own, within BackgroundTimeout.
func (a *Account) Run(ctx context.Context, p Purpose, work func(context.Context, *Ticket) error) error {
	ctx, cancel := context.WithTimeout(ctx, BackgroundTimeout)
	defer cancel()
	t, err := a.Admit(ctx, p)
	if err != nil {
		return err
	}
	defer t.Release()
	return work(ctx, t)
}

// Ask is Run for a step that has a result.
func Ask[T any](ctx context.Context, a *Account, p Purpose, work func(context.Context, backend.Budget) (T, error)) (result T, err error) {
	err = a.Run(ctx, p, func(ctx context.Context, t *Ticket) error {
		result, err = work(ctx, t)
		return err
	})
	return result, err
}

// A Ticket is one connection's worth of a Budget, held by one goroutine. It is the
// backend.Budget of the statements sent on that connection.
type Ticket struct {
	holder     holder
	held       []*allowance
	statements prometheus.Counter
	// prepaid counts the statements that Admit has waited for, and that have not been sent.
	prepaid int
}

// Spend implements backend.Budget.
func (t *Ticket) Spend(ctx context.Context, statements int) error {
	if t.prepaid > 0 && statements > t.prepaid {
		t.holder.account.together[t.holder.purpose].Store(int32(statements))
	}
	if err := t.pay(ctx, statements-t.prepaid); err != nil {
		return err
	}
	t.prepaid = max(0, t.prepaid-statements)
	t.statements.Add(float64(statements))
	return nil
}

func (t *Ticket) pay(ctx context.Context, statements int) error {
	for ; statements > 0; statements -= minBurst {
		for _, a := range t.held {
			if err := a.statements.WaitN(ctx, min(statements, minBurst)); err != nil {
				return fmt.Errorf("wait for %s.max_qps: %w", t.holder.account.budget.section, failure.ErrOverloaded)
			}
		}
	}
	return nil
}

// Release gives the connection back. It may be called again.
func (t *Ticket) Release() {
	for _, a := range t.held {
		a.conns.give(t.holder)
	}
	t.held = nil
}

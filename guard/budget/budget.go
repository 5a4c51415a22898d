// Package budget bounds the connections and statements that an instance asks of one
// database. No traffic exceeds it, and no background work, such as a flood of bogus
// IDs, can keep a load or a client's write waiting.
package budget

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"levee/guard/failure"
)

const (
	// BackgroundTimeout bounds a step such as one page of a scan, its wait for the
	// budget included.
	BackgroundTimeout = time.Minute
	// burstShare is the part of a second's statements that may be sent at once.
	burstShare = 20
)

// A Budget is what one database may be asked. Everything but the loads and writes
// that a client waits for also draws on a second allowance, of half the size.
type Budget struct {
	all, background allowance
}

type allowance struct {
	conns      chan struct{}
	statements *rate.Limiter
}

// New returns a Budget of conns connections and qps statements a second.
func New(conns, qps int) *Budget {
	return &Budget{all: newAllowance(conns, qps), background: newAllowance(conns/2, qps/2)}
}

// newAllowance takes the burst out of the rate, so that no one second has more
// than qps statements.
func newAllowance(conns, qps int) allowance {
	burst := max(1, qps/burstShare)
	return allowance{conns: make(chan struct{}, conns), statements: rate.NewLimiter(rate.Limit(qps-burst), burst)}
}

// An Account draws on a Budget for one rule, or for the log, and counts its statements.
type Account struct {
	budget     *Budget
	statements func(Purpose) prometheus.Counter
}

// Account opens an Account, whose statements go to the counter of their purpose.
func (b *Budget) Account(statements func(Purpose) prometheus.Counter) *Account {
	return &Account{budget: b, statements: statements}
}

// MaxConns returns the most connections of the whole Budget.
func (a *Account) MaxConns() int { return cap(a.budget.all.conns) }

// Admit waits for a connection, and for the right to send one statement.
func (a *Account) Admit(ctx context.Context, p Purpose) (*Ticket, error) {
	needed := []*allowance{&a.budget.background, &a.budget.all}
	if p.isUrgent() {
		needed = needed[1:]
	}
	t := &Ticket{statements: a.statements(p), prepaid: true}
	for i, next := range needed {
		select {
		case next.conns <- struct{}{}:
			t.held = needed[:i+1]
		case <-ctx.Done():
			t.Release()
			return nil, fmt.Errorf("wait for mysql.max_conns: %w", ctx.Err())
		}
	}
	if err := t.pay(ctx); err != nil {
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

// A Ticket is one connection's worth of a Budget, held by one goroutine. It is the
// backend.Budget of the statements sent on that connection.
type Ticket struct {
	held       []*allowance
	statements prometheus.Counter
	// prepaid is set until the statement that Admit waited for has been sent.
	prepaid bool
}

// Spend implements backend.Budget.
func (t *Ticket) Spend(ctx context.Context) error {
	if !t.prepaid {
		if err := t.pay(ctx); err != nil {
			return err
		}
	}
	t.prepaid = false
	t.statements.Inc()
	return nil
}

func (t *Ticket) pay(ctx context.Context) error {
	for _, a := range t.held {
		if err := a.statements.Wait(ctx); err != nil {
			return fmt.Errorf("wait for mysql.max_qps: %w", failure.ErrOverloaded)
		}
	}
	return nil
}

// Release gives the connection back. It may be called again.
func (t *Ticket) Release() {
	for _, a := range t.held {
		<-a.conns
	}
	t.held = nil
}

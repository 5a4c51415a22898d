package guard

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

// purpose is why a statement is sent. It labels levee_sql_statements_total.
type purpose int

const (
	forLoad purpose = iota
	forCheck
	forScan
	forSchema
	forRefresh
	forWarm
	forThrough
	forBehind
	forAudit
	forSweep
	purposes
)

func (p purpose) String() string {
	return [purposes]string{"load", "check", "scan", "schema", "refresh", "warm", "through", "behind", "audit", "sweep"}[p]
}

// burstShare is the part of a second's statements that may be sent at once.
const burstShare = 20

// A budget bounds an instance's connections and statements. Everything but
// loads and writes that a client waits for also draws on a second allowance of half the size, so that no flood of
// bogus IDs can keep real rows waiting.
type budget struct {
	all, background allowance
}

type allowance struct {
	conns      chan struct{}
	statements *rate.Limiter
}

func newBudget(conns, qps int) *budget {
	return &budget{all: newAllowance(conns, qps), background: newAllowance(conns/2, qps/2)}
}

// newAllowance takes the burst out of the rate, so that no one second has
// more than qps statements.
func newAllowance(conns, qps int) allowance {
	burst := max(1, qps/burstShare)
	return allowance{make(chan struct{}, conns), rate.NewLimiter(rate.Limit(qps-burst), burst)}
}

// A ticket is one connection's worth of the budget, held by one goroutine. It
// is the backend.Budget of the statements sent on that connection.
type ticket struct {
	held       []*allowance
	statements prometheus.Counter
	prepaid    bool
}

// admit waits for a connection, and for the right to send one statement.
func (r *Rule) admit(ctx context.Context, p purpose) (*ticket, error) {
	return r.guard.budget.admit(ctx, p, r.metrics.statements[p])
}

func (b *budget) admit(ctx context.Context, p purpose, statements prometheus.Counter) (*ticket, error) {
	needed := []*allowance{&b.background, &b.all}
	if p == forLoad || p == forThrough {
		needed = needed[1:]
	}
	t := &ticket{statements: statements, prepaid: true}
	for i, a := range needed {
		select {
		case a.conns <- struct{}{}:
			t.held = needed[:i+1]
		case <-ctx.Done():
			t.release()
			return nil, fmt.Errorf("wait for mysql.max_conns: %w", ctx.Err())
		}
	}
	if err := t.pay(ctx); err != nil {
		t.release()
		return nil, err
	}
	return t, nil
}

// Spend implements backend.Budget.
func (t *ticket) Spend(ctx context.Context) error {
	if !t.prepaid {
		if err := t.pay(ctx); err != nil {
			return err
		}
	}
	t.prepaid = false
	t.statements.Inc()
	return nil
}

func (t *ticket) pay(ctx context.Context) error {
	for _, a := range t.held {
		if a.statements.Wait(ctx) != nil {
			return fmt.Errorf("wait for mysql.max_qps: %w", ErrOverloaded)
		}
	}
	return nil
}

func (t *ticket) release() {
	for _, a := range t.held {
		<-a.conns
	}
	t.held = nil
}

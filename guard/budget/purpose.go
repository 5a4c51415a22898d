package budget

// Purpose is why a statement is sent. It labels levee_sql_statements_total.
type Purpose int

// The purposes, and their number.
const (
	ForLoad Purpose = iota
	ForCheck
	ForScan
	ForSchema
	ForRefresh
	ForWarm
	ForThrough
	ForBehind
	ForAudit
	ForSweep
	Purposes
)

func (p Purpose) String() string {
	return [Purposes]string{"load", "check", "scan", "schema", "refresh", "warm", "through", "behind", "audit", "sweep"}[p]
}

// isUrgent reports whether the statement is spared the background allowance.
func (p Purpose) isUrgent() bool { return p == ForLoad || p == ForThrough }

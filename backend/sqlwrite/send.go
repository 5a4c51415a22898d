package sqlwrite

import (
	"context"

	"levee/backend/sqlsource"
)

// The bounds of one statement. An optimiser may turn a list of 1,000 IDs into a join, which may scan.
const (
	maxStatementRows  = 512
	maxStatementBytes = 4 << 20
	// statementMargin is room for a row's key and the protocol's own bytes.
	statementMargin = 16 << 10
)

// Send runs the statement that sql makes of some items, in as many parts as its bounds demand. The
// server hangs up on a statement that is too long, so every list in a write has to go through here.
func Send[T any](ctx context.Context, s *sqlsource.Session, p *sqlsource.Plan, items []T, sql func([]T) sqlsource.Statement, reads ...func(sqlsource.Result) error) error {
	serverLimit, _ := p.Dialect.(Dialect).MaxStatementBytes()
	for n := maxStatementRows; len(items) > 0; {
		n = min(n, len(items))
		// An item that is too long even alone keeps its parameters, which take only their own size.
		st := sql(items[:n])
		if st.InlineSize() <= min(maxStatementBytes, serverLimit-statementMargin) {
			st = sqlsource.SQL(p.Inline(st))
		} else if n > 1 {
			n /= 2
			continue
		}
		if err := s.Query(ctx, st, reads...); err != nil {
			return err
		}
		items, n = items[n:], min(2*n, maxStatementRows)
	}
	return nil
}

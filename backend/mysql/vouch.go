package mysql

import (
	"context"
	"sync/atomic"
	"time"

	"levee/backend"
)

// vouchTime is how long a server is taken at its word that it is writable. A failover takes
// longer than that from making it read-only to the first commit on its successor.
const vouchTime = 5 * time.Millisecond

// A voucher has the last server that said that it is writable, and when it was asked.
type voucher struct{ last atomic.Pointer[vouched] }

type vouched struct {
	server string
	asked  time.Time
}

// check is for work that cannot wait for FollowAddress to notice a failover:
//
//	MySQL: turns read-only; its successor commits a change
//	A:     asks the old server where its log ends, and serves the old row
func (v *voucher) check(ctx context.Context, s *session) error {
	if v.standsFor(s, vouchTime) {
		return nil
	}
	_, err := v.ask(ctx, s)
	return err
}

// checkBeside is check in the round trip of a statement, whose one row it returns. It asks
// again early, so that a load which follows need not.
func (v *voucher) checkBeside(ctx context.Context, s *session, statement string) (record, error) {
	if v.standsFor(s, vouchTime/2) {
		return s.record(ctx, statement)
	}
	records, err := v.ask(ctx, s, statement)
	return records[0], err
}

func (v *voucher) standsFor(s *session, life time.Duration) bool {
	last := v.last.Load()
	return last != nil && last.server == s.identity.name && time.Since(last.asked) < life
}

// ask returns the row of each of the other statements, or nil.
func (v *voucher) ask(ctx context.Context, s *session, others ...string) ([]record, error) {
	asked := time.Now()
	records, err := s.recordOfEach(ctx, append(others, "SELECT "+readOnlySQL)...)
	if err != nil {
		return records, err
	}
	s.identity.readOnly = records[len(others)].showsReadOnly()
	if s.identity.readOnly {
		return records, backend.ErrReadOnly
	}
	v.last.Store(&vouched{s.identity.name, asked})
	return records, nil
}

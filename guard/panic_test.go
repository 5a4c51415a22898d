package guard_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/backend/panics"
	"levee/guard"
	"levee/test/fake"
)

func TestPanicInAWorkerCostsOnePieceOfWork(t *testing.T) {
	const settings = behind + ", stale: 1m, ttl: 2s, " + warm + ", index: {rebuild: 2s}"
	calls := map[string]func(*site, *instance) *fake.Calls{
		"Load Exists Scan Estimate Listed Apply Commit": func(s *site, _ *instance) *fake.Calls { return s.db.Calls },
		"End Follow": func(s *site, _ *instance) *fake.Calls { return s.log.Calls },
		"Lease Fill Due Void Invalidate Beat TakeEnded TakeTurn Take ScanCached": func(_ *site, in *instance) *fake.Calls { return in.cache.Calls },
	}
	for methods, of := range calls {
		for method := range strings.FieldsSeq(methods) {
			t.Run(method, func(t *testing.T) {
				runWithLog(t, func(t *testing.T, s *site) {
					in, before := s.start(shop(settings)), panics.Count()
					of(s, in).PanicNext(method)
					// This keeps every worker busy.
					work := func(id int) error {
						s.put(id, "new")
						s.log.ReportUnmapped("shop", true)
						s.log.Break(errAway)
						in.mget(key(id), key(1), key(900+id))
						err := errors.Join(in.Void(t.Context(), []guard.Write{{Rule: in.rule(), Key: key(2)}}), in.write(key(3), row(3, fmt.Sprint(id))))
						pass(10 * time.Second)
						return err
					}
					_ = work(10)
					want(t, "panics", panics.Count()-before, 1)

					must(t, work(11))
					s.put(10, "newer")
					pass(time.Second)
					want(t, "a changed row", in.get(key(10)), row(10, "newer"))
					want(t, "a missing row", in.get(key(910)), absent)
					want(t, "a queued write", s.stored(3), row(3, "11"))
					want(t, "following", in.metric("levee_binlog_following"), 1)
				})
			})
		}
	}
}

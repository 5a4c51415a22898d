package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

// newItems returns a stack with 5,000 items in ten groups, and views and a function over them.
func newItems(t *testing.T) *stack {
	t.Helper()
	var rows []string
	for id := 1; id <= 5000; id++ {
		rows = append(rows, fmt.Sprintf("(%d, %d, %d, 0)", id, id%10, id))
	}
	s := newStack(t, "CREATE TABLE item (id INT PRIMARY KEY, grp INT, score INT, seen INT, INDEX (grp))", "INSERT INTO item VALUES "+strings.Join(rows, ", "),
		"CREATE VIEW totals AS SELECT grp, MAX(score) AS best FROM item GROUP BY grp",
		"CREATE FUNCTION score_of(item INT) RETURNS INT READS SQL DATA RETURN (SELECT score FROM item i WHERE i.id = item)")
	s.db.Grant(t, "EXECUTE, SHOW VIEW ON "+s.db.Name+".*")
	return s
}

const (
	viewRule     = `name: best, key: "best:{grp}", table: totals, value: {column: best}`
	functionRule = `name: score, key: "score:{id}", table: item, query: "SELECT score_of(:id) AS score", value: {column: score}`
	membersRule  = `name: members, key: "members:{grp}", table: item, type: set, value: {column: score}`
)

func TestLoneWriterNeverMeetsALock(t *testing.T) {
	t.Parallel()
	s := newItems(t)
	l := s.mayReplicate().serve(viewRule, functionRule, membersRule,
		`name: item, key: "item:{id}", table: item, columns: [id, score]`,
		`name: top, key: "top", table: item, columns: [id], many: true, order_by: score DESC, limit: 10`,
		`name: rank, key: "rank:{id}", table: item, query: "SELECT COUNT(*) AS n FROM item a JOIN item b ON b.score > a.score WHERE a.id = :id"`)

	var readers sync.WaitGroup
	done := make(chan struct{})
	for rule, read := range map[string]command{
		"best": cmd("GET best:1"), "score": cmd("GET score:1"), "members": cmd("SCARD members:1"),
		"item": cmd("GET item:1"), "top": cmd("GET top"), "rank": cmd("GET rank:1"),
	} {
		c := l.dial()
		readers.Go(func() {
			for {
				if got := c.pipeline(command{"DEL", read[1]}, read, command{"LEVEE.SWEEP", rule})[1]; got.startsWith("-") || got == null {
					t.Errorf("%s: got %q", read, got)
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	defer readers.Wait()
	defer close(done)
	for range 300 {
		var id int
		check(t, s.db.Admin.QueryRow("SELECT id FROM item WHERE id = 1 FOR UPDATE NOWAIT").Scan(&id))
		check(t, s.db.Admin.QueryRow("SELECT id FROM item WHERE id = 1 FOR UPDATE SKIP LOCKED").Scan(&id))
		time.Sleep(3 * time.Millisecond)
	}
}

func TestChangeInProgressIsNoticedThroughViewsAndFunctions(t *testing.T) {
	t.Parallel()
	s := newItems(t)
	c := s.serve(viewRule, functionRule).dial()
	tx := s.uncommitted("UPDATE item SET score = 9000 WHERE id = 1")
	c.want(cmd("MGET best:1 best:2"), array(bulk("4991"), bulk("4992")))
	c.want(cmd("MGET score:1 score:2"), array(bulk("1"), bulk("2")))
	c.want(cmd("EXISTS best:2"), integer(1))
	c.want(cmd("EXISTS score:2"), integer(1))
	check(t, tx.Commit())
	c.want(cmd("GET best:1"), bulk("9000"))
	c.want(cmd("GET score:1"), bulk("9000"))
}

func TestChangeToAnUnreadColumnCostsOneLoad(t *testing.T) {
	t.Parallel()
	s := newItems(t)
	c := s.serve(membersRule).dial()
	tx := s.uncommitted("UPDATE item SET seen = 1 WHERE id = 1")
	sql := s.meter()
	for range 100 {
		c.want(cmd("SISMEMBER members:1 11"), integer(1))
	}
	sql.wantLoads(1)
	check(t, tx.Rollback())
}

func TestQueryThatDiffersFromRunToRunIsCachedButNotStrong(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 2, 1), "CREATE FUNCTION dice() RETURNS DOUBLE NO SQL RETURN RAND()")
	s.mayReplicate().db.Grant(t, "EXECUTE ON "+s.db.Name+".*")
	for i, call := range []string{"RAND()", "NOW(6)", "dice()"} {
		rule := fmt.Sprintf(`name: shop, key: "shop%d:{id}", table: shop, query: "SELECT id, %s AS v FROM shop WHERE id = :id"`, i, call)
		l := s.serve(rule)
		c, read := l.dial(), cmd("GET shop%d:1", i)
		// The first sweeps find that the value differs from its row, and may delete it between two reads.
		eventually(t, "the value is cached", func() bool { first := c.do(read); return first.startsWith("$") && first != null && c.do(read) == first })
		l.waitForLog("differ from run to run")
		s.wantRefusal([]string{rule + ", consistency: strong"}, "strong")
	}
}

// Package converge looks for old values that nobody is told of. Each seed draws a set-up of the
// servers, instances whose rules differ, and changes with a fault in the middle of each. After
// every change, each cached key must come to equal its rows, unless Levee reports that the
// rule's log is incomplete.
package converge

import (
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"

	"levee/test/testserver"
)

var (
	duration  = flag.Duration("duration", 0, "keep starting seeds on each kind of database for this long; by default there are three")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	binary    = flag.String("levee", "", "a binary to test in the place of this source")
	patience  = flag.Duration("patience", 40*time.Second, "how long a key may take to converge")
)

const (
	usualSeeds, stepsPerSeed = 3, 6
	// The seeds mostly wait, so several run side by side.
	sideBySide = 3
)

func TestEveryKeyConvergesOrItsLogIsReportedIncomplete(t *testing.T) {
	testserver.SkipIfShort(t)
	logging.Disable()
	_ = mysql.SetLogger(log.New(io.Discard, "", 0))
	if *binary == "" {
		*binary = filepath.Join(t.TempDir(), "levee")
		defer func() { *binary = "" }()
		if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", *binary, "levee").CombinedOutput(); err != nil {
			t.Fatalf("build levee: %v\n%s", err, out)
		}
	}
	t.Run("mysql", func(t *testing.T) { runSeeds(t, (*site).startMySQL) })
	t.Run("postgres", func(t *testing.T) { runSeeds(t, (*site).startPostgres) })
}

func runSeeds(t *testing.T, startDatabase func(*site)) {
	var started, compared, excused atomic.Uint64
	var workers sync.WaitGroup
	deadline := time.Now().Add(*duration)
	for range sideBySide {
		workers.Go(func() {
			for n := started.Add(1); n <= usualSeeds || time.Now().Before(deadline); n = started.Add(1) {
				seed := *firstSeed + n - 1
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					s := newSite(t, rand.New(rand.NewPCG(seed, 0)), startDatabase)
					for range stepsPerSeed {
						s.step()
					}
					compared.Add(s.compared)
					excused.Add(s.excused)
				})
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds: %d cached keys equalled their rows; %d times a rule with old keys was reported incomplete", started.Load()-sideBySide, compared.Load(), excused.Load())
}

// step makes one change under readers and a fault, and waits for the keys to converge.
func (s *site) step() {
	s.converge("the start, or the restocking of the tables")
	c, f := pick(s.random, slices.Concat(commonChanges, s.db.ownChanges)...), pick(s.random, faults...)
	what := fmt.Sprintf("%q under %q", c.name, f.name)
	s.t.Log(what)
	statements, victim := c.statements(s), pick(s.random, s.instances...)
	s.must(s.direct.Save(s.t.Context()).Err())
	s.throttle(slowStream)

	stopReading := s.keepReading()
	failed := make(chan error, 1)
	go func() { failed <- s.inSession(statements) }()
	time.Sleep(time.Duration(s.random.IntN(int(c.lasts))))
	f.strike(s, victim)
	if err := <-failed; !f.endsSessions {
		s.must(err)
	}
	s.commitPrepared()
	time.Sleep(c.lasts)
	stopReading()
	s.throttle(0)

	s.converge(what)
	s.restartStopped()
	s.restock()
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

//go:build clients || java

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

// This file has what fill: client promises to a real framework, under the rule that levee init writes. The application
// caches a shop with its category's label for five minutes, and takes these steps:
//
//	read ID [replica]   answers "name/label" or "none", and computes from the replica if told to
//	start ID N          has N threads read at once, and does not wait for them
//	finished, join      counts the threads that have ended; waits for all, and answers their different results
//	hold, release       from one to the other, each computation stops after its query
//	computations        counts those that have come so far
type framework struct {
	*adopter

	// replica is a copy of the database that no change reaches, as a replica that lags.
	replica *testserver.Database
	// key has a %d for the ID.
	key string
	// There is a process of the application for each instance of Levee.
	levees []*instance
	apps   []*program
	lastID int
}

const (
	frameworkShops = 100
	// The hot shop is cached before Levee starts.
	hotShop = frameworkShops
	// These are the defaults, which init leaves.
	defaultFillWait, defaultMaxLag = 500 * time.Millisecond, 2 * time.Second
	frameworkEdits                 = "mode: serve\n    refresh_ahead: 20s"
)

// newFramework gives each shop a category of its own, and a branch whose ID is higher by 1000.
func newFramework(t *testing.T, key string) *framework {
	t.Helper()
	var categories, shops []string
	for id := 1; id <= frameworkShops; id++ {
		categories = append(categories, fmt.Sprintf("(%d, 'Kind %[1]d.')", id))
		shops = append(shops, fmt.Sprintf("(%d, 'Shop %[1]d.', %[1]d), (%d, 'Branch %[1]d.', %[1]d)", id, id+1000))
	}
	setup := []string{
		"CREATE TABLE shops_category (id INT PRIMARY KEY, label VARCHAR(50) NOT NULL)",
		"CREATE TABLE shops_shop (id INT PRIMARY KEY, name VARCHAR(50) NOT NULL, category_id INT NOT NULL, FOREIGN KEY (category_id) REFERENCES shops_category (id))",
		"INSERT INTO shops_category VALUES " + strings.Join(categories, ", "),
		"INSERT INTO shops_shop VALUES " + strings.Join(shops, ", "),
	}
	f := &framework{adopter: newAdopter(t, setup...), replica: sharedMySQL.NewDatabase(t, setup...), key: key}
	f.mayReplicate()
	return f
}

func frameworkShop(id int) string { return fmt.Sprintf("Shop %d./Kind %[1]d.", id) }

// adopt has an application that talks to Redis fill its cache, and starts two instances under the rule that init then writes.
func (f *framework) adopt(direct *program, null string) {
	f.t.Helper()
	for id := hotShop - 4; id <= hotShop; id++ {
		direct.want(fmt.Sprint("read ", id), frameworkShop(id))
	}
	direct.want("read 404", "none")
	yaml := f.discover()
	f.t.Logf("init wrote:\n%s", yaml)
	wantPhrases(f.t, ruleFor(f.t, yaml, strings.Replace(f.key, "%d", "{id}", 1)), "table: shops_shop", "fill: client\n", "- {table: shops_category, keys:", "\n    absent:", null)
	yaml = strings.Replace(yaml, "mode: shadow", frameworkEdits, 1)
	f.check(yaml, 0, "0 failures, 0 warnings")
	for range 2 {
		f.levees = append(f.levees, launch(f.t, yaml, f.env...))
	}
	for _, l := range f.levees {
		l.ready()
		eventually(f.t, "the binlog is followed", func() bool { return l.metric("levee_binlog_following") == 1 })
		l.awaitTrust()
	}
}

// run tests the six promises, in the order of docs/client-fill.md.
func (f *framework) run(stampede func()) {
	f.wantChangesToDelete()
	stampede()
	f.wantOvertakenValueDropped()
	f.wantLaggingValueGone()
	f.wantBogusIDsAnswered()
	f.wantHotKeyRefreshedByOne()
}

func (f *framework) uncachedShop() int {
	f.lastID++
	return f.lastID
}

func (f *framework) isCached(id int) bool {
	return f.redis.do(command{"EXISTS", fmt.Sprintf(f.key, id)}) == integer(1)
}

// inEachApp sends a step to all processes before it waits for any.
func (f *framework) inEachApp(step string) (answers []string) {
	for _, app := range f.apps {
		app.send(step)
	}
	for _, app := range f.apps {
		answers = append(answers, app.answer())
	}
	return answers
}

func (f *framework) total(step string) (sum int) {
	f.t.Helper()
	for _, answer := range f.inEachApp(step) {
		n, err := strconv.Atoi(answer)
		check(f.t, err)
		sum += n
	}
	return sum
}

// metric adds up a series of the instances. labels has those that come before the rule's.
func (f *framework) metric(name, labels string) (sum int) {
	for _, l := range f.levees {
		sum += l.metric(name + "{" + labels + `rule="shops_shop"}`)
	}
	return sum
}

// computationsIn returns how many the application counts during work. The database must have had as many of its queries.
func (f *framework) computationsIn(work func()) int {
	f.t.Helper()
	before, sql := f.total("computations"), f.meter()
	work()
	n := f.total("computations") - before
	if queries := sql.statements().Matching(`JOIN .?shops_category`); len(queries) != n {
		f.t.Errorf("%d computations sent %d queries", n, len(queries))
	}
	return n
}

func (f *framework) wantComputations(what string, want int, work func()) {
	f.t.Helper()
	if n := f.computationsIn(work); n != want {
		f.t.Errorf("%s: %d computations, want %d", what, n, want)
	}
}

func (f *framework) readInEachApp(id int, want string) {
	f.t.Helper()
	for _, app := range f.apps {
		app.want(fmt.Sprint("read ", id), want)
	}
}

func (f *framework) joinWorkers(want string) {
	f.t.Helper()
	f.inEachApp("release")
	for _, results := range f.inEachApp("join") {
		if results != want && results != "" {
			f.t.Errorf("the workers got %s, want %s", results, want)
		}
	}
}

// rename returns once Levee has seen the change.
func (f *framework) rename(id int) (renamed string) {
	f.t.Helper()
	before := f.metric("levee_invalidations_total", "")
	f.exec("UPDATE shops_shop SET name = 'Renamed' WHERE id = ?", id)
	eventually(f.t, "the key is invalidated", func() bool { return f.metric("levee_invalidations_total", "") > before })
	return fmt.Sprintf("Renamed/Kind %d.", id)
}

func (f *framework) wantChangesToDelete() {
	for update, want := range map[string]string{
		"UPDATE shops_shop SET name = 'Renamed' WHERE id = ?":      "Renamed/Kind %d.",
		"UPDATE shops_category SET label = 'Renamed' WHERE id = ?": "Shop %d./Renamed",
	} {
		id := f.uncachedShop()
		f.wantComputations("a miss and a hit", 1, func() { f.readInEachApp(id, frameworkShop(id)) })
		f.exec(update, id)
		committed := time.Now()
		eventually(f.t, "the key is deleted", func() bool { return !f.isCached(id) })
		f.t.Logf("%s: the key was gone within %v", update, time.Since(committed).Round(time.Millisecond))
		f.wantComputations(update, 1, func() { f.apps[0].want(fmt.Sprint("read ", id), fmt.Sprintf(want, id)) })
	}
}

// stampede returns the computations of threads in each of some processes that miss at once. A computation takes a fifth
// of fill_wait. If the machine is so busy that a reader's wait runs out, it tries again.
func (f *framework) stampede(apps []*program, threads int) int {
	f.t.Helper()
	for range 4 {
		id := f.uncachedShop()
		var took time.Duration
		n := f.computationsIn(func() {
			before := f.total("computations")
			f.inEachApp("hold")
			began := time.Now()
			for _, app := range apps {
				app.send(fmt.Sprintf("start %d %d", id, threads))
			}
			eventually(f.t, "a worker computes", func() bool { return f.total("computations") > before })
			time.Sleep(defaultFillWait / 5)
			f.joinWorkers(frameworkShop(id))
			took = time.Since(began)
		})
		if n == 1 || took < defaultFillWait {
			return n
		}
	}
	f.t.Fatal("four stampedes in a row outlasted fill_wait")
	return 0
}

func (f *framework) wantOneComputation(threads int) {
	f.t.Helper()
	if n := f.stampede(f.apps, threads); n != 1 {
		f.t.Errorf("%d threads in each of %d processes: %d computations, want 1", threads, len(f.apps), n)
	}
}

func (f *framework) wantOvertakenValueDropped() {
	id, slow := f.uncachedShop(), f.apps[0]
	dropped := f.metric("levee_client_sets_total", `outcome="dropped",`)
	var renamed string
	f.wantComputations("a slow computation", 1, func() {
		before := f.total("computations")
		slow.want("hold", "done")
		slow.want(fmt.Sprintf("start %d 1", id), "done")
		eventually(f.t, "the worker has read the old row", func() bool { return f.total("computations") > before })
		renamed = f.rename(id)
		f.joinWorkers(frameworkShop(id))
	})
	if f.isCached(id) || f.metric("levee_client_sets_total", `outcome="dropped",`) != dropped+1 {
		f.t.Error("the overtaken value was not dropped")
	}
	f.wantComputations("a read after the overtaken SET", 1, func() { f.apps[1].want(fmt.Sprint("read ", id), renamed) })
}

func (f *framework) wantLaggingValueGone() {
	var id int
	var renamed string
	var changed time.Time
	eventually(f.t, "a lagging value is stored within max_lag", func() bool {
		id, changed = f.uncachedShop(), time.Now()
		renamed = f.rename(id)
		f.apps[0].want(fmt.Sprintf("read %d replica", id), frameworkShop(id))
		return f.isCached(id) && time.Since(changed) < defaultMaxLag
	})
	eventually(f.t, "the lagging value is gone", func() bool { return !f.isCached(id) })
	f.t.Logf("the lagging value was gone %v after the change", time.Since(changed).Round(time.Millisecond))
	f.wantComputations("a read after the lag", 1, func() { f.apps[1].want(fmt.Sprint("read ", id), renamed) })
}

func (f *framework) wantBogusIDsAnswered() {
	const firstBogus, count = 5000, 50
	sql := f.meter()
	f.wantComputations("bogus IDs", 0, func() {
		for i := range count {
			f.apps[i%2].want(fmt.Sprint("read ", firstBogus+i), "none")
		}
	})
	f.t.Logf("for %d bogus IDs, Levee itself sent %d statements about the table", count, len(sql.statements().Matching("shops_shop")))
	for i := range 10 {
		f.exec("INSERT INTO shops_shop VALUES (?, 'New', 50)", firstBogus+i)
		f.apps[i%2].want(fmt.Sprint("read ", firstBogus+i), "New/Kind 50.")
	}
}

func (f *framework) wantHotKeyRefreshedByOne() {
	const threads = 10
	key := fmt.Sprintf(f.key, hotShop)
	f.redis.dial().want(command{"EXPIRE", key, "20"}, integer(1))
	f.wantComputations("a hot key about to expire", 1, func() {
		before, started := f.total("computations"), 0
		f.inEachApp("hold")
		// Every reader but those who compute must end while the computation is held.
		readAll := func() (computing int) {
			f.inEachApp(fmt.Sprintf("start %d %d", hotShop, threads))
			started += threads * len(f.apps)
			eventually(f.t, "no reader waits", func() bool {
				computing = f.total("computations") - before
				return f.total("finished")+computing == started
			})
			return computing
		}
		waits := f.waits()
		eventually(f.t, "a reader refreshes the key", func() bool { return readAll() > 0 })
		readAll()
		if !f.isCached(hotShop) || f.waits() != waits {
			f.t.Error("during the refresh the key was missing, or a reader waited")
		}
		f.joinWorkers(frameworkShop(hotShop))
	})
	if ttl := f.redis.dial().number(command{"TTL", key}); ttl < 200 {
		f.t.Errorf("after the refresh the key has %d s left", ttl)
	}
}

func (f *framework) waits() int {
	return f.metric("levee_client_waits_total", `outcome="filled",`) + f.metric("levee_client_waits_total", `outcome="in_vain",`)
}

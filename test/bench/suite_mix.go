package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

// The mix is what a service does all day. Its values are the versions of their rows, so a read
// shows whether it is older than an update that had ended before it began.
const (
	mixRows, mixSkew         = 10_000, 1.1
	mixUpdates, mixBogus     = 0.02, 0.05
	mixTTL, mixAbsentTTL     = 3 * time.Second, time.Minute
	mixLatency, mutexBackoff = time.Millisecond, 10 * time.Millisecond

	mixRule = `  - {name: %[1]s, key: "%[1]s:{id}", table: %[1]s, value: {column: version}, ttl: 3s, %[2]s}` + "\n"
)

// A mix is the servers, as an application that is mixLatency from each sees them.
type mix struct {
	db  sqlServer
	lab *lab
	app *sql.DB
	// redisAddr and dbAddr lead through the latency.
	redisAddr, dbAddr string
}

// A cacheUser is one way to cache a table, and what all its runs have added up to.
type cacheUser struct {
	name, table, addr string
	// read returns "" for an ID with no row.
	read func(context.Context, *redis.Client, string, int) (string, error)
	// deletes is set if an update is followed by DEL.
	deletes bool

	// latest has each row's last update that has ended.
	latest [mixRows]atomic.Pointer[update]
	// stalest is the longest that an old version was still read after such an end.
	stalest               atomic.Int64
	reads, updates, stale atomic.Int64
	statements, runsSoFar int
}

type update struct {
	version int64
	ended   time.Time
}

func mixSuite(ctx context.Context, l *lab, db sqlServer) (comparison, error) {
	m, err := l.startMix(ctx, db)
	if err != nil {
		return comparison{}, err
	}
	blind, err := l.startLevee(ctx, m.redisAddr, db.settings(m.dbAddr, "never")+"rules:\n"+fmt.Sprintf(mixRule, "by_del", "consistency: eventual"))
	if err != nil {
		return comparison{}, err
	}
	following, err := l.startLevee(ctx, m.redisAddr, db.settings(m.dbAddr, "required")+"rules:\n"+
		fmt.Sprintf(mixRule, "by_log", "consistency: eventual")+fmt.Sprintf(mixRule, "by_strong", "consistency: strong")+
		fmt.Sprintf(mixRule, "by_local", "local: {max_bytes: 64MiB}"))
	if err != nil {
		return comparison{}, err
	}
	users := []*cacheUser{
		{name: "hand-written, with DEL", table: "by_hand", addr: m.redisAddr, read: m.readByHand, deletes: true},
		{name: "Levee, with DEL", table: "by_del", addr: blind.addr, read: readThrough, deletes: true},
		{name: "Levee, " + db.logSetting, table: "by_log", addr: following.addr, read: readThrough},
		{name: "Levee, strong", table: "by_strong", addr: following.addr, read: readThrough},
		{name: "Levee, local", table: "by_local", addr: following.addr, read: readThrough},
	}
	w := workload{clients: 50, pipeline: 1, requests: l.requests * 2}
	c := comparison{title: "A day's traffic", workloads: []workload{w}, baselines: []string{users[0].name}}
	for _, u := range users {
		c.subjects = append(c.subjects, subject{u.name, func(ctx context.Context, w workload) (sample, error) { return m.run(ctx, u, w) }})
	}
	c.notes = func(measured results) string {
		return l.reportMix(users, func(u *cacheUser) []sample { return measured[cell{w, u.name}] })
	}
	return c, nil
}

func (l *lab) startMix(ctx context.Context, db sqlServer) (m *mix, err error) {
	m = &mix{lab: l, db: db}
	for _, table := range []string{"by_hand", "by_del", "by_log", "by_strong", "by_local"} {
		err := db.exec(ctx, "CREATE TABLE "+table+" (id INT PRIMARY KEY, version INT NOT NULL)",
			"INSERT INTO "+table+" SELECT n, 0 FROM ("+numbers(4)+") numbers", fmt.Sprintf(db.analyse, table))
		if err != nil {
			return nil, err
		}
	}
	redis, err := l.startRedis()
	if err != nil {
		return nil, err
	}
	if m.redisAddr, err = l.startLatency(redis); err != nil {
		return nil, err
	}
	if m.dbAddr, err = l.startLatency(db.addr); err != nil {
		return nil, err
	}
	if m.app, err = sql.Open(db.driver, db.dsnVia(m.dbAddr)+db.appParameters); err != nil {
		return nil, err
	}
	m.app.SetMaxIdleConns(50)
	l.closers = append(l.closers, func() { _ = m.app.Close() })
	return m, nil
}

func (l *lab) startLatency(upstream string) (addr string, err error) {
	proxy, err := testserver.StartProxy(upstream)
	if err != nil {
		return "", err
	}
	l.closers = append(l.closers, proxy.Close)
	return proxy.Addr, proxy.SetLatency(mixLatency)
}

// run gives each user the same requests in each round.
func (m *mix) run(ctx context.Context, u *cacheUser, w workload) (sample, error) {
	random := rand.New(rand.NewPCG(uint64(u.runsSoFar), 0))
	rows := rand.NewZipf(random, mixSkew, 1, mixRows-1)
	ids, isUpdate := make([]int, w.requests), make([]bool, w.requests)
	for n := range ids {
		share := random.Float64()
		ids[n], isUpdate[n] = int(rows.Uint64()), share < mixUpdates
		if share > 1-mixBogus {
			ids[n] = mixRows + random.IntN(1e9)
		}
	}
	before, err := m.db.statements(ctx)
	got, runErr := m.lab.drive(ctx, u.addr, w, 0, func(client *redis.Client, n int) (time.Time, error) {
		if isUpdate[n] {
			return time.Now(), m.update(ctx, u, client, ids[n])
		}
		return time.Now(), u.checkedRead(ctx, client, ids[n])
	})
	after, countErr := m.db.statements(ctx)
	u.statements, u.runsSoFar = u.statements+after-before, u.runsSoFar+1
	return got, errors.Join(err, runErr, countErr)
}

func mixKey(table string, id int) string { return table + ":" + strconv.Itoa(id) }

func (m *mix) update(ctx context.Context, u *cacheUser, client *redis.Client, id int) error {
	version, err := m.db.increment(ctx, m.app, u.table, id)
	if err == nil && u.deletes {
		err = client.Del(ctx, mixKey(u.table, id)).Err()
	}
	if err != nil {
		return err
	}
	for done := (&update{version, time.Now()}); ; {
		known := u.latest[id].Load()
		if (known != nil && known.version > version) || u.latest[id].CompareAndSwap(known, done) {
			break
		}
	}
	u.updates.Add(1)
	return nil
}

func (u *cacheUser) checkedRead(ctx context.Context, client *redis.Client, id int) error {
	latest, began := u.latest[id%mixRows].Load(), time.Now()
	text, err := u.read(ctx, client, u.table, id)
	if err == nil && (text == "") != (id >= mixRows) {
		err = fmt.Errorf("ID %d reads as %q", id, text)
	}
	if version, _ := strconv.ParseInt(text, 10, 64); text != "" && latest != nil && version < latest.version {
		u.stale.Add(1)
		for age := int64(began.Sub(latest.ended)); age > u.stalest.Load(); {
			age = max(age, u.stalest.Swap(age))
		}
	}
	u.reads.Add(1)
	return err
}

func readThrough(ctx context.Context, client *redis.Client, table string, id int) (string, error) {
	text, err := client.Get(ctx, mixKey(table, id)).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return text, err
}

// readByHand is the usual recipe: a mutex for each key, a second look, cached absence, and jitter.
func (m *mix) readByHand(ctx context.Context, client *redis.Client, table string, id int) (string, error) {
	key := mixKey(table, id)
	for ; ; time.Sleep(mutexBackoff) {
		if text, err := client.Get(ctx, key).Result(); !errors.Is(err, redis.Nil) {
			return text, err
		}
		isLocked, err := client.SetNX(ctx, "lock:"+key, "", 10*time.Second).Result()
		if err != nil {
			return "", err
		}
		if isLocked {
			break
		}
	}
	defer client.Del(ctx, "lock:"+key)
	text, err := client.Get(ctx, key).Result()
	if !errors.Is(err, redis.Nil) {
		return text, err
	}
	ttl := mixTTL + rand.N(mixTTL/10)
	err = m.app.QueryRowContext(ctx, fmt.Sprintf("SELECT version FROM %s WHERE id = %d", table, id)).Scan(&text)
	if errors.Is(err, sql.ErrNoRows) {
		ttl = mixAbsentTTL
	} else if err != nil {
		return "", err
	}
	return text, client.Set(ctx, key, text, ttl).Err()
}

// reportMix returns the counts as Markdown, and draws the chart if one is wanted.
func (l *lab) reportMix(users []*cacheUser, samplesOf func(*cacheUser) []sample) string {
	panels := []panel{{title: "Stale in 100,000"}, {title: "Stalest read, in ms"}, {title: "SQL for 1,000 reads"}, {title: "Requests a second"}, {title: "p99 in ms"}}
	var names []string
	var table strings.Builder
	table.WriteString("| Served by | Reads | Stale reads | Stalest (ms) | Statements for 1,000 reads |\n|---|--:|--:|--:|--:|\n")
	for _, u := range users {
		reads := float64(u.reads.Load())
		statements := float64(int64(u.statements)-u.updates.Load()) / reads * 1000
		stalest := time.Duration(u.stalest.Load()).Seconds() * 1000
		fmt.Fprintf(&table, "| %s | %.0f | %d | %.0f | %.0f |\n", u.name, reads, u.stale.Load(), stalest, statements)
		names = append(names, u.name)
		for i, figure := range []float64{float64(u.stale.Load()) / reads * 1e5, stalest, statements, median(sorted(samplesOf(u), rateOf)), median(sorted(samplesOf(u), p99Of))} {
			panels[i].figures = append(panels[i].figures, figure)
		}
	}
	if l.chartPath != "" {
		if err := os.WriteFile(l.chartPath, drawChart(names, panels), 0o600); err != nil {
			log.Print("No chart: ", err)
		}
	}
	return table.String()
}

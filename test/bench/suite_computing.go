package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This suite is an application with its own "GET, compute, SET". Each value starts with the version of its row, so a
// read shows whether it is older than an update that had ended before it began.
const (
	// Each run uses the next rowsPerRun of the productRows, so that no earlier change is still recent.
	productRows, rowsPerRun = 100_000, 1000
	productUpdates          = 0.01
	// computeTime follows the SELECT. It is a wait, as for another service, and takes no processor time.
	computeTime = 3 * time.Millisecond
)

// A computingApp is one variant of the application, on one side of the comparison.
type computingApp struct {
	*clientFill
	// table is followed by the distance. It is also the prefix of the keys.
	table   string
	size    int
	deletes bool
	// run is the one under way, or the last.
	run *computingRun
}

// A computingRun is the requests of one run, and what they have come to.
type computingRun struct {
	firstRow int
	requests []productRequest
	next     atomic.Int64

	mu sync.Mutex // guards the rest
	// ended has each row's updates that have ended, in the order of their ends.
	ended map[int][]update
	computingTally
}

type productRequest struct {
	row      int
	isUpdate bool
}

type computingTally struct {
	reads, computations, stale int
	stalest                    time.Duration
}

func (t computingTally) plus(other computingTally) computingTally {
	return computingTally{t.reads + other.reads, t.computations + other.computations, t.stale + other.stale, max(t.stalest, other.stalest)}
}

// begin empties the cache, and gives both sides the same requests.
func (a *computingApp) begin(ctx context.Context, _ distance, requests int) error {
	random := rand.New(rand.NewPCG(uint64(requests), 0))
	rows := rand.NewZipf(random, mixSkew, 1, rowsPerRun-1)
	a.run = &computingRun{firstRow: int(a.lastID.Add(1)) * rowsPerRun % productRows, ended: map[int][]update{}}
	for range requests {
		a.run.requests = append(a.run.requests, productRequest{a.run.firstRow + int(rows.Uint64()), random.Float64() < productUpdates})
	}
	return a.deleteKeys(ctx, "?:"+a.table+":*")
}

func (a *computingApp) request(ctx context.Context, to servers) error {
	r := a.run.requests[a.run.next.Add(1)-1]
	key := prefixOf(a.table, to.distance) + strconv.Itoa(r.row)
	if r.isUpdate {
		return a.update(ctx, to, key, r.row)
	}
	began := time.Now()
	reply, err := to.pipes[0].Do(command("GET", key))
	if err != nil {
		return err
	}
	var version int64
	if reply.IsNull() {
		version, err = a.compute(ctx, to, key, r.row)
	} else {
		digits, _, _ := bytes.Cut(reply.Text(), []byte(" "))
		version, err = strconv.ParseInt(string(digits), 10, 64)
	}
	a.run.noteRead(r.row, version, began, reply.IsNull())
	return err
}

func (a *computingApp) compute(ctx context.Context, to servers, key string, row int) (version int64, err error) {
	query := fmt.Sprintf("SELECT version FROM %s%d WHERE id = %d", a.table, to.distance, row)
	if err := a.app[to.distance].QueryRowContext(ctx, query).Scan(&version); err != nil {
		return 0, err
	}
	time.Sleep(computeTime)
	head := fmt.Sprint(version, " ")
	_, err = to.pipes[0].Do(command("SET", key, head+strings.Repeat("v", a.size-len(head)), "EX", "1800"))
	return version, err
}

func (a *computingApp) update(ctx context.Context, to servers, key string, row int) error {
	statement := fmt.Sprintf("UPDATE %s%d SET version = LAST_INSERT_ID(version + 1) WHERE id = %d", a.table, to.distance, row)
	result, err := a.app[to.distance].ExecContext(ctx, statement)
	if err == nil && a.deletes {
		_, err = to.pipes[0].Do(command("DEL", key))
	}
	if err != nil {
		return err
	}
	version, err := result.LastInsertId()
	a.run.mu.Lock()
	defer a.run.mu.Unlock()
	a.run.ended[row] = append(a.run.ended[row], update{version, time.Now()})
	return err
}

// noteRead counts a stale read's age from the end of the first update that it has missed.
func (r *computingRun) noteRead(row int, version int64, began time.Time, wasComputed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reads++
	if wasComputed {
		r.computations++
	}
	for _, u := range r.ended[row] {
		if u.version > version && u.ended.Before(began) {
			r.stale, r.stalest = r.stale+1, max(r.stalest, began.Sub(u.ended))
			return
		}
	}
}

// computingSuite compares the application straight on Redis with the same code through Levee.
func computingSuite(ctx context.Context, l *lab) (comparison, error) {
	c, err := l.startClientFill(ctx)
	if err != nil {
		return comparison{}, err
	}
	var jobs []job
	apps := map[string][]*computingApp{} // by job, in the order of the subjects
	for _, p := range payloads() {
		for _, deletes := range []bool{true, false} {
			name := p.name + map[bool]string{true: ", with DEL", false: ", no DEL"}[deletes]
			wayOf := func(table string, addrs [distances]string) way {
				a := &computingApp{clientFill: c, table: table, size: p.size, deletes: deletes}
				apps[name] = append(apps[name], a)
				return way{at: plain(addrs), begin: a.begin, request: a.request}
			}
			jobs = append(jobs, job{name: name, cost: p.cost, without: wayOf("unguarded", c.redis), levee: wayOf("product", c.levee)})
		}
	}

	compared, tallies := l.jobComparison("An application that computes its values", jobs), map[cell]computingTally{}
	for i := range compared.workloads {
		compared.workloads[i].requests *= 3 // so that the cold start is a small part of a run
	}
	for i, s := range compared.subjects {
		compared.subjects[i].run = func(ctx context.Context, w workload) (sample, error) {
			got, err := s.run(ctx, w)
			if err == nil {
				tallies[cell{w, s.name}] = tallies[cell{w, s.name}].plus(apps[w.job][i].run.computingTally)
			}
			return got, err
		}
	}
	compared.notes = func(measured results) string { return reportComputing(compared, measured, tallies) }
	return compared, nil
}

func reportComputing(c comparison, measured results, tallies map[cell]computingTally) string {
	var table strings.Builder
	table.WriteString("| Work | Distance | Connections | Served by | × without (rate) | p99 (ms) | Computations for 1,000 reads | Stale in 1,000 | Stalest (ms) |\n")
	table.WriteString("|---|---|---|---|--:|--:|--:|--:|--:|\n")
	for _, w := range c.workloads {
		where, connections := [distances]string{near: "loopback", far: "1 ms"}[w.distance], "one each"
		if w.shares {
			connections = "one"
		}
		for _, s := range c.subjects {
			t := tallies[cell{w, s.name}]
			thousands, p99 := float64(t.reads)/1000, median(sorted(measured[cell{w, s.name}], p99Of))
			fmt.Fprintf(&table, "| %s | %s | %s | %s | %s | %.1f | %.1f | %.2f | %d |\n", w.job, where, connections, s.name,
				measured.against(w, s.name, "without"), p99, float64(t.computations)/thousands, float64(t.stale)/thousands, t.stalest.Milliseconds())
		}
	}
	return table.String()
}

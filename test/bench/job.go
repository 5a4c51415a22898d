package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"levee/backend/redis/slot"
	"levee/test/pipe"
	"levee/wire"
)

// A job is one kind of work, done with Levee and without.
type job struct {
	name string
	// threads is 0 for 50. A run has cost times fewer requests than the usual, unless that is 0.
	threads, cost  int
	without, levee way
}

// A way is how an application does a job.
type way struct {
	// at has where it connects, for each distance.
	at [distances]endpoint
	// login, unless it is nil, is each connection's first command.
	login []byte
	// begin, unless it is nil, precedes each run.
	begin   func(ctx context.Context, d distance, requests int) error
	request func(ctx context.Context, to servers) error
}

// A distance is that of Redis and MySQL. Levee is always beside the application.
type distance int

const (
	near distance = iota
	far
	distances
)

// An endpoint is a server, or the nodes of a cluster, which share the slots evenly.
type endpoint struct {
	addrs    []string
	security *tls.Config
}

// plain returns the endpoints of single servers without TLS.
func plain(addrs [distances]string) (all [distances]endpoint) {
	for d, addr := range addrs {
		all[d].addrs = []string{addr}
	}
	return all
}

// servers are what one thread talks to.
type servers struct {
	pipes    []*pipe.Pipe
	distance distance
}

func (s servers) of(key string) *pipe.Pipe { return s.pipes[slot.Of(key)*len(s.pipes)/clusterSlots] }

const clusterSlots = 16384

// jobComparison runs each job through both kinds of client, from both distances.
func (l *lab) jobComparison(title string, jobs []job) comparison {
	byName := map[string]job{}
	c := comparison{title: title, baselines: []string{"without"}, isSummary: true}
	for _, j := range jobs {
		if !strings.Contains(j.name, l.only) {
			continue
		}
		byName[j.name] = j
		w := workload{job: j.name, clients: 50, pipeline: 1, requests: l.requests / 2 / max(1, j.cost)}
		if j.threads > 0 {
			w.clients, w.requests = j.threads, w.requests*j.threads/50
		}
		for _, w.distance = range []distance{far, near} {
			for _, w.shares = range []bool{true, false} {
				c.workloads = append(c.workloads, w)
			}
		}
	}
	c.subjects = []subject{
		{"without", func(ctx context.Context, w workload) (sample, error) { return l.runWay(ctx, byName[w.job].without, w) }},
		{"Levee", func(ctx context.Context, w workload) (sample, error) { return l.runWay(ctx, byName[w.job].levee, w) }},
	}
	c.notes = func(measured results) string { return summarise(c.workloads, measured) }
	return c
}

func (l *lab) runWay(ctx context.Context, how way, w workload) (sample, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	to, threads := how.at[w.distance], make([]servers, w.clients)
	for i := range threads {
		if w.shares && i > 0 {
			threads[i] = threads[0]
			continue
		}
		threads[i].distance = w.distance
		for _, addr := range to.addrs {
			p, err := pipe.Dial(ctx, addr, to.security)
			if err == nil && how.login != nil {
				_, err = p.Do(how.login)
			}
			if err == nil {
				_, err = p.Do(command("PING"))
			}
			if err != nil {
				return sample{}, err
			}
			threads[i].pipes = append(threads[i].pipes, p)
		}
	}
	if how.begin != nil {
		if err := how.begin(ctx, w.distance, w.requests); err != nil {
			return sample{}, err
		}
	}
	return l.timed(w, func() (sample, error) {
		return onThreads(ctx, w, 0, func(n int) (time.Time, error) { return time.Now(), how.request(ctx, threads[n%w.clients]) })
	})
}

// summarise has a row for each job, with the rate through Levee and its ratio to that without.
func summarise(workloads []workload, measured results) string {
	var table strings.Builder
	table.WriteString("| Work | 1 ms, one connection | 1 ms, one each | Loopback, one connection | Loopback, one each |\n|---|--:|--:|--:|--:|")
	for i, w := range workloads {
		if i == 0 || workloads[i-1].job != w.job {
			table.WriteString("\n| " + w.job + " |")
		}
		table.WriteString(" " + measured.against(w, "Levee", "without") + " |")
	}
	return table.String() + "\n"
}

// against returns a subject's ratio to a baseline, and its rate.
func (r results) against(w workload, subject, baseline string) string {
	samples := r[cell{w, subject}]
	return fmt.Sprintf("%.2f (%.1fk/s)", ratio(samples, r[cell{w, baseline}], rateOf), median(sorted(samples, rateOf))/1000)
}

// hotKey returns one of the keyCount keys of a prefix that every run keeps reading.
func hotKey(prefix string) string { return fmt.Sprint(prefix, rand.IntN(keyCount)) }

func command(words ...string) []byte { return wire.AppendCommand(nil, words...) }

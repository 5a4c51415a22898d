package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	hotRows, readers = 4, 6
	// giveUp bounds the retries of one write.
	giveUp = time.Minute
)

// traffic is the application: one writer for each hot row, an inserter, readers, one
// client of the slow rule, writers of notes, the writers and readers of the strong rule, and
// the workers and writers of the rules that it fills itself.
type traffic struct {
	*site
	// These are of the last round. strong has that rule's rows, fills the products, and history the others.
	history, strong *history
	fills           *fillHistory
	strongRows      [strongRows]strongRow
	// versions has each hot row's last, and belongs to its writer.
	versions [hotRows]int
	inserted int
	notes    [noteWriters]noteWriter
	// longestMove is, by server, the time that the instances took to follow its name.
	longestMove map[string]time.Duration
	// statements counts those that the application may have sent to the database.
	statements atomic.Int64
	// background has what the clients have left running.
	background sync.WaitGroup
}

// run sends traffic while during runs.
func (tr *traffic) run(seed uint64, during func()) {
	tr.history, tr.strong = newHistory(promises()), newHistory(register())
	ctx, repeat, stop := tr.startClients(seed)
	defer stop()
	for id := range hotRows {
		tr.versions[id] = max(1, tr.versions[id])
		tr.history.add(time.Now(), event{rowName(id), write, tr.versions[id]})
		repeat(id, 150*time.Millisecond, func(random *rand.Rand) { tr.update(random, id) })
	}
	repeat(hotRows, 40*time.Millisecond, tr.insert)
	for n := range readers {
		repeat(hotRows+1+n, 6*time.Millisecond, func(random *rand.Rand) { tr.read(random, random.IntN(hotRows)) })
	}
	repeat(hotRows+1+readers, 200*time.Millisecond, tr.readSlowly)
	for n := range tr.notes {
		repeat(hotRows+2+readers+n, 40*time.Millisecond, func(random *rand.Rand) { tr.writeNote(random, n) })
	}
	const strongStreams = 100
	for id, row := range tr.strongRows {
		tr.strong.add(time.Now(), event{strongName(id), write, row.version})
		repeat(strongStreams+id, 150*time.Millisecond, func(random *rand.Rand) { tr.updateStrongly(random, id) })
	}
	for n := range strongReaders {
		repeat(strongStreams+strongRows+n, 10*time.Millisecond, func(random *rand.Rand) { tr.readStrongly(random, random.IntN(strongRows)) })
	}
	tr.startApplication(ctx, repeat)
	during()
}

// A repeater starts a client that takes a step again and again, with random pauses of up to pause.
type repeater func(stream int, pause time.Duration, step func(*rand.Rand))

// startClients returns the means to start clients, and to stop them. stop waits for all that they have begun.
func (tr *traffic) startClients(seed uint64) (ctx context.Context, repeat repeater, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	repeat = func(stream int, pause time.Duration, step func(*rand.Rand)) {
		clients.Go(func() {
			for random := rand.New(rand.NewPCG(seed, uint64(stream))); ctx.Err() == nil; time.Sleep(time.Duration(random.Int64N(int64(pause)))) {
				step(random)
			}
		})
	}
	return ctx, repeat, func() {
		cancel()
		clients.Wait()
		tr.background.Wait()
	}
}

func (tr *traffic) client(random *rand.Rand) *redis.Client {
	return tr.slots[random.IntN(instances)].clients[random.IntN(ownClients)].Load()
}

func (tr *traffic) read(random *rand.Rand, id int) {
	since := time.Now()
	if version, answered := tr.ask(random, []string{"plain:", "stale:", "hash:"}[random.IntN(3)], id); answered {
		tr.history.add(since, event{rowName(id), read, version})
	}
}

// ask reads in one of several ways. An error is no answer.
func (tr *traffic) ask(random *rand.Rand, prefix string, id int) (version int, answered bool) {
	ctx, client, key := context.Background(), tr.client(random), fmt.Sprint(prefix, id)
	var text string
	var err error
	way := random.IntN(8)
	switch {
	case prefix == "hash:":
		text, err = client.HGet(ctx, key, "version").Result()
	case way == 0:
		// Enough bogus IDs make it a flood, which the log confirms.
		keys := []string{key}
		for range 12 {
			keys = append(keys, fmt.Sprint(prefix, -1-random.IntN(1000)))
		}
		var values []any
		values, err = client.MGet(ctx, keys...).Result()
		if err == nil {
			text, _ = values[0].(string)
		}
	case way == 1:
		tx := client.TxPipeline()
		get := tx.Get(ctx, key)
		_, err = tx.Exec(ctx)
		text = get.Val()
	default:
		text, err = client.Get(ctx, key).Result()
	}
	version, _ = strconv.Atoi(text)
	return version, err == nil || errors.Is(err, redis.Nil)
}

// readSlowly keeps some connections busy. The first of its IDs always takes too long.
func (tr *traffic) readSlowly(random *rand.Rand) {
	tr.client(random).MGet(context.Background(), "slow:0", "slow:1")
}

// update changes a row and deletes its keys, before or after COMMIT. Half the
// rows stay out of the log, which would otherwise repair a stale fill.
func (tr *traffic) update(random *rand.Rand, id int) {
	tr.versions[id]++
	ctx, early := context.Background(), random.IntN(2) == 0
	invalidate := func() error {
		return tr.client(random).Del(ctx, fmt.Sprint("plain:", id), fmt.Sprint("stale:", id), fmt.Sprint("hash:", id)).Err()
	}
	tr.write(tr.history, event{rowName(id), write, tr.versions[id]}, func() error {
		tr.statements.Add(5)
		conn, err := tr.db.admin().Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.ExecContext(ctx, fmt.Sprintf(tr.sql.update, id, tr.versions[id]))
		if err == nil && early {
			err = invalidate()
			time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		}
		if _, end := conn.ExecContext(ctx, tr.sql.commit); err != nil || end != nil || early {
			return errors.Join(err, end)
		}
		return invalidate()
	})
}

// insert adds a row among the others, tells nobody, and reads it at once.
func (tr *traffic) insert(random *rand.Rand) {
	tr.inserted++
	id := hotRows + tr.inserted*7919%10_000_019
	tr.write(tr.history, event{rowName(id), write, 1}, func() error {
		tr.statements.Add(1)
		return tr.upsert("item", id, 1)
	})
	tr.read(random, id)
}

func (tr *traffic) write(h *history, e event, attempt func() error) {
	since := time.Now()
	h.add(since, event{e.row, begin, e.version})
	tr.retry("row "+e.row, attempt)
	h.add(since, e)
}

// retry repeats attempt until it succeeds, as a careful application does.
func (tr *traffic) retry(what string, attempt func() error) {
	since := time.Now()
	try := func() error {
		tr.failover.RLock()
		defer tr.failover.RUnlock()
		return attempt()
	}
	for err := try(); err != nil; err = try() {
		time.Sleep(20 * time.Millisecond)
		if time.Since(since) > giveUp {
			tr.t.Errorf("%s could not be written for %v: %v", what, giveUp, err)
			return
		}
	}
}

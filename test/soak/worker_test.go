package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file is an application that fills its own cache. Its values are the versions of the rows of product.

const products, workers = 4, 6

// startApplication begins a history on rows of its own, so that no earlier value or miss needs explaining.
func (tr *traffic) startApplication(ctx context.Context, repeat repeater) {
	const firstStream = 200
	first := 0
	if tr.fills != nil {
		first = tr.fills.firstRow + products
	}
	tr.fills = newFillHistory(first)
	for n := range products {
		tr.must(tr.upsert("product", first+n, 0))
	}
	for n := range products {
		repeat(firstStream+n, 2500*time.Millisecond, func(*rand.Rand) { tr.changeProduct(ctx, first+n) })
	}
	for n := range workers {
		repeat(firstStream+products+n, 20*time.Millisecond, tr.work)
	}
}

// changeProduct tells Levee nothing. It then watches for the change to reach Levee, until ctx ends.
func (tr *traffic) changeProduct(ctx context.Context, id int) {
	version := tr.fills.beginChange(id)
	tr.retry(fmt.Sprint("product ", id), func() error {
		tr.statements.Add(1)
		_, err := tr.db.admin().Exec(fmt.Sprintf("UPDATE product SET version = %d WHERE id = %d", version, id))
		return err
	})
	tr.fills.update(id, version, func(c *change) { c.committed = time.Now() })
	tr.background.Go(func() {
		if tr.awaitLevee(ctx) {
			tr.fills.update(id, version, func(c *change) { c.reached = time.Now() })
		}
	})
}

// awaitRecovery lets the traffic go on until the sweeps have ended, and then for long enough to read any old value that they have left.
func (tr *traffic) awaitRecovery() {
	ctx, cancel := context.WithTimeout(context.Background(), giveUp)
	defer cancel()
	if !tr.awaitLevee(ctx) {
		tr.t.Errorf("%v after the last fault, Levee is still behind the log or owes a sweep", giveUp)
	}
	time.Sleep(6 * time.Second)
}

// runApplicationAlone gives the check its strictest bounds. Faults excuse many an old value, since a sweep is
// owed most of the time, and every GET that fails may be an abandoned miss.
func (tr *traffic) runApplicationAlone(seed uint64) {
	ctx, repeat, stop := tr.startClients(seed)
	defer stop()
	tr.startApplication(ctx, repeat)
	time.Sleep(8 * time.Second)
}

// work serves one request: GET, and after a miss SELECT and SET. It drops a request whose GET fails.
func (tr *traffic) work(random *rand.Rand) {
	id := tr.fills.firstRow + random.IntN(products)
	r := request{row: id, key: fmt.Sprint("view:", id), isTagged: random.IntN(2) == 0}
	if r.isTagged {
		r.key = fmt.Sprint("page:", id, []string{":en", ":de"}[random.IntN(2)])
	}
	var err error
	getter, _ := tr.anyClient(random)
	r.get.from = time.Now()
	r.version, err = getter.Get(context.Background(), r.key).Int()
	r.get.to, r.isHit = time.Now(), err == nil

	// A dead worker's miss makes Levee drop more SETs, which could hide a fault. So half the rows have none.
	dies := id%2 == 0 && random.IntN(25) == 0
	if !errors.Is(err, redis.Nil) || dies {
		tr.fills.add(r)
		return
	}
	r.version, err = tr.selectProduct(id)
	if err != nil {
		tr.fills.add(r)
		return
	}
	if random.IntN(2) == 0 {
		r.version = tr.fills.onReplica(id, r.version)
	}

	// Short TTLs bring misses, and long ones keep an old value until it is read.
	delay, ttl := time.Duration(random.IntN(10))*time.Millisecond, 150*time.Millisecond
	if isSlow := random.IntN(8) == 0; isSlow {
		delay, ttl = time.Duration(random.IntN(2000))*time.Millisecond, time.Hour
	} else if r.version < tr.fills.lastVersion(id) {
		ttl = time.Hour
	}
	own := rand.New(rand.NewPCG(random.Uint64(), 0))
	tr.background.Go(func() {
		time.Sleep(delay)
		tr.fills.add(tr.store(own, r, ttl))
	})
}

// anyClient may have another user than Levee's.
func (tr *traffic) anyClient(random *rand.Rand) (client *redis.Client, isOtherUser bool) {
	clients := &tr.slots[random.IntN(instances)].clients
	i := random.IntN(len(clients))
	return clients[i].Load(), i >= ownClients
}

func (tr *traffic) selectProduct(id int) (version int, err error) {
	tr.failover.RLock()
	defer tr.failover.RUnlock()
	tr.statements.Add(1)
	err = tr.db.admin().QueryRow(fmt.Sprint("SELECT version FROM product WHERE id = ", id)).Scan(&version)
	return version, err
}

// store sends the request's SET once, on any connection and in one of several ways.
func (tr *traffic) store(random *rand.Rand, r request, ttl time.Duration) request {
	ctx := context.Background()
	var client *redis.Client
	var err error
	client, r.isOtherUser = tr.anyClient(random)
	r.set.from = time.Now()
	switch random.IntN(6) {
	case 0:
		r.isInMulti = true
		tx := client.TxPipeline()
		tx.Set(ctx, r.key, r.version, ttl)
		_, err = tx.Exec(ctx)
	case 1:
		err = client.SetNX(ctx, r.key, r.version, ttl).Err()
	default:
		err = client.Set(ctx, r.key, r.version, ttl).Err()
	}
	r.set.to, r.hasSetFailed = time.Now(), err != nil
	if errors.Is(err, redis.ErrClosed) {
		r.set = span{} // it was never sent
	}
	return r
}

// clientSets counts the SETs with an outcome, on the instances that are running.
func (tr *traffic) clientSets(outcome string) (sets int) {
	for _, p := range tr.slots {
		for _, rule := range clientRules() {
			sets += tr.metric(p, fmt.Sprintf("levee_client_sets_total{outcome=%q,rule=%q}", outcome, rule))
		}
	}
	return sets
}

func clientRules() []string { return []string{"view", "page"} }

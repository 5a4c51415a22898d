package contract

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"levee/backend"
)

var seeds = flag.Int("seeds", 30, "the number of random histories on which the fake is compared with Redis")

const stepsPerSeed = 120

func TestFakeAnswersRandomCallsAsRedisDoes(t *testing.T) {
	onRedis(t, newStandalone, func(onServer *world, _ redisClient) {
		compared := 0
		for seed := range uint64(*seeds) {
			onServer.app.Flush()
			compared += compareHistories(t, seed, onServer)
		}
		if compared < *seeds*stepsPerSeed/10 {
			t.Errorf("there was time for only %d steps", compared)
		}
	})
}

// compareHistories returns the number of steps that it took. It stops before any
// settling time can end, since that would not be at the same step on both sides.
func compareHistories(t *testing.T, seed uint64, onServer *world) int {
	actual, faked := newPlayer(seed, onServer), newPlayer(seed, newWorld(t, newFake()))
	var history []string
	for started := time.Now(); len(history) < stepsPerSeed; {
		wanted, got := actual.step(), faked.step()
		if time.Since(started) > backend.ProvisionalTime*3/4 {
			break
		}
		if got != wanted {
			t.Fatalf("seed %d:\n%s\nRedis: %s\nfake:  %s", seed, strings.Join(history, "\n"), wanted, got)
		}
		history = append(history, got)
	}
	return len(history)
}

// A player makes the calls that its seed decides.
type player struct {
	*world
	random    *rand.Rand
	freshness backend.FillOptions
	tokens    []string
	backlogs  []backend.Backlog
	batches   [2]backend.BacklogBatch
}

func newPlayer(seed uint64, w *world) *player {
	p := &player{
		world: w, random: rand.New(rand.NewPCG(seed, 0)),
		tokens: list(w.a.NewToken(), w.a.NewToken()), backlogs: list(backlogOf(w.a, 0, "shop"), backlogOf(w.b, 0, "shop")),
	}
	p.freshness = pick(p, plain, recorded, refreshed, forever)
	p.freshness.Backlog = pick(p, "", "shop")
	return p
}

func pick[T any](p *player, choices ...T) T { return choices[p.random.IntN(len(choices))] }

// step makes one call. It returns that in words, with its result and what the key is like then.
func (p *player) step() string {
	key, value := pick(p, "j", "k"), pick(p, "1", "2", "")
	call := pick(p, p.load, p.load, p.load, p.write, p.correct, p.drain)(key, value)
	s := p.describe(key)
	if !s.Recorded || s.Fresh < 0 {
		s.Fresh = 0
	}
	return fmt.Sprintf("%s %q: %s -> %q, TTL %s, lease %s, absence %s, settling %s, fresh %s", key, value, call,
		s.Value, roughly(s.TTL), roughly(s.Lease), roughly(s.Absence), roughly(s.Provisional), roughly(s.Fresh))
}

func roughly(d time.Duration) string {
	switch {
	case d <= 0:
		return d.String()
	case d <= backend.ProvisionalTime:
		return "short"
	case d > 100*long:
		return "months"
	}
	return d.Round(slack).String()
}

func (p *player) load(key, value string) string {
	token := pick(p, p.tokens[0], p.tokens[0], p.tokens[0], p.tokens[1])
	switch p.random.IntN(5) {
	case 0, 1:
		claim := backend.LeaseRequest{Key: key, Mode: pick(p, backend.ToFill, backend.ToFill, backend.ToServe), Found: pick(p, false, true)}
		result := p.claim(p.a, token, claim)
		return fmt.Sprint("Lease ", claim, result.Status, string(result.Value), result.HeldUntil > 0)
	case 2:
		return "Due " + roughly(p.due(p.freshness, key, pick(p, 0, 2*long), pick(p, "", token)))
	}
	kind := pick(p, backend.FillRow, backend.FillRow, backend.FillRow, backend.FillNoRow, backend.FillNoValue, backend.FillNothing)
	result := p.fill(p.freshness, backend.Fill{Key: key, Token: token, Kind: kind, Value: []byte(value), TTL: long})
	return fmt.Sprint("Fill ", kind, result.Accepted, roughly(result.Provisional))
}

func (p *player) write(key, value string) string {
	name := pick(p, "Void", "Void", "Set", "Del", "Del", "Expire", "SetOtherType", "EvictSideKey")
	switch name {
	case "Void":
		write := pick(p, backend.KeyWrite{Key: key}, backend.KeyWrite{Key: key, Stores: true}, backend.KeyWrite{Key: key, Deletes: true})
		p.void(write)
		return fmt.Sprint(name, write)
	case "Set":
		p.app.Set(key, value, pick(p, 0, long))
	case "Del":
		p.app.Del(key)
	case "Expire":
		p.app.Expire(key, pick(p, 0, 3*long))
	case "SetOtherType":
		p.app.SetOtherType(key)
	case "EvictSideKey":
		p.app.EvictSideKey(key)
	}
	return name
}

func (p *player) correct(key, value string) string {
	ctx, keys, values := p.Context(), list(key), list(cached(key, value))
	switch p.random.IntN(8) {
	case 0:
		return fmt.Sprint("Invalidate ", p.b.Invalidate(ctx, 0, keys))
	case 1:
		return fmt.Sprint("Release ", p.b.Release(ctx, 0, keys))
	case 2:
		return fmt.Sprint("Values ", must(p.b.Values(ctx, 0, p.freshness.Backlog, keys)))
	case 3:
		return fmt.Sprint("Recorded ", must(p.b.Recorded(ctx, 0, values)))
	case 4:
		return fmt.Sprint("Remove ", must(p.b.Remove(ctx, 0, p.freshness.Backlog, values)))
	case 5:
		return fmt.Sprint("leases ", p.scan(leasesIn(p.b), ""))
	case 6:
		return fmt.Sprint("Adopt ", must(p.b.Adopt(ctx, 0, values)))
	}
	return fmt.Sprint("Retract ", len(p.retract(pick(p, false, true), key)))
}

func (p *player) drain(key, value string) string {
	if p.freshness.Backlog == "" {
		return p.load(key, value)
	}
	ctx, who, options := p.Context(), pick(p, 0, 0, 0, 1), backend.AppendOptions{Limit: 3, TTL: long}
	b, batch := p.backlogs[who], &p.batches[who]
	switch p.random.IntN(5) {
	case 0:
		return fmt.Sprint("Append ", b.Append(ctx, options, entries(key+"="+value)))
	case 1:
		*batch = must(b.Take(ctx, 2, long, nil))
		return fmt.Sprint("Take ", who, batch.Length, batch.Dead, len(batch.Entries))
	case 2:
		reasons := slices.Repeat(list(pick(p, "", "clash")), min(pick(p, 1, 2), len(batch.Entries)))
		if len(reasons) > 0 {
			err := b.Acknowledge(ctx, *batch, reasons)
			return fmt.Sprintf("Acknowledge %d %q %v", who, reasons, err)
		}
	case 3:
		if letters := must(b.Dead(ctx, "-", 1)); len(letters) > 0 {
			return fmt.Sprint("Retry ", letters[0].Key, b.Retry(ctx, options, letters[0]))
		}
	}
	return fmt.Sprint("Pending ", must(b.Pending(ctx, list(key))))
}

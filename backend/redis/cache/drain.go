package cache

import (
	"context"
	"crypto/rand"
	"strconv"
	"time"

	"levee/backend"
	"levee/wire"
)

// maxBatchBytes bounds the values that one Take returns.
const maxBatchBytes = 8 << 20

// Take gives each batch a token of its own, so that a claim which has lapsed stays
// lost even if this instance drains again:
//
//	A: takes a batch, and stalls
//	B: takes over, and applies that batch and later writes
//	A: takes the drain back; its first batch wakes, and must not count as held
func (b *backlog) Take(ctx context.Context, n int, hold time.Duration, peers []backend.BacklogID) (backend.BacklogBatch, error) {
	claim := backend.DrainClaim{Token: b.cache.instance + rand.Text(), Hold: hold}
	args := []string{b.cache.instance, claim.Token, spellDuration(hold), strconv.Itoa(n), strconv.Itoa(maxBatchBytes)}
	reply, err := b.run(ctx, "read the backlog", b.cache.scripts.take, nil, b.appendPeers(args, peers))
	if err != nil {
		return backend.BacklogBatch{}, err
	}
	parts := reply.Elements()
	return backend.BacklogBatch{
		Length: parts[0].Int(), Age: readDuration(parts[1]), Dead: parts[2].Int(), Claim: claim,
		Entries: readEntries(parts[3]), Heads: readHeads(parts[4]),
		OtherTarget: readBool(parts[5]), Shared: readBool(parts[6]),
	}, nil
}

func (b *backlog) Leave(ctx context.Context) error {
	_, err := b.run(ctx, "leave the backlog", b.cache.scripts.leave, nil, nil)
	return err
}

func readHeads(reply wire.Frame) (heads []backend.BacklogHead) {
	for _, head := range reply.All() {
		parts := head.Elements()
		id := string(parts[0].Text())
		heads = append(heads, backend.BacklogHead{ID: id, Order: readOrder(id, string(parts[1].Text())), Waits: readBool(parts[2])})
	}
	return heads
}

func (b *backlog) Keep(ctx context.Context, claim backend.DrainClaim) error {
	return b.Acknowledge(ctx, backend.BacklogBatch{Claim: claim}, nil)
}

func (b *backlog) Acknowledge(ctx context.Context, batch backend.BacklogBatch, reasons []string) error {
	done, waitingID := batch.Entries[:len(reasons)], ""
	if len(done) < len(batch.Entries) {
		waitingID = batch.Entries[len(done)].ID
	}
	args := []string{batch.Claim.Token, spellDuration(batch.Claim.Hold), waitingID}
	for i, e := range done {
		args = append(args, e.ID, reasons[i], e.Origin.String())
	}
	reply, err := b.run(ctx, "update the backlog", b.cache.scripts.acknowledge, done, args)
	if err == nil && !readBool(reply) {
		return backend.ErrDrainLost
	}
	return err
}

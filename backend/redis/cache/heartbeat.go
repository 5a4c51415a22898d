package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/config"
	"levee/wire"
)

// Beat implements backend.Elector.
func (c *Cache) Beat(ctx context.Context, db int, beat backend.Heartbeat) (backend.BeatReply, error) {
	rules := spellRuleSet(beat.Rules)
	args := []string{c.instance, config.Digest(rules), rules, spellDuration(beat.Alive), beat.Roster, strconv.Itoa(beat.Version)}
	claim := cmp.Or(beat.Claim, &backend.LeadClaim{})
	args = append(args, claim.Feed, claim.Rules, spellDuration(claim.TTL), claim.Known, claim.Checkpoint)
	for _, r := range beat.Reports {
		args = append(args, r.Rule, strconv.Itoa(int(r.Request)), r.Forced, r.Servers, r.LastServers, spellBool(r.CanSweep), strconv.Itoa(r.Swept), r.Proof.Settings, r.Proof.Facts, r.Proof.Login, spellDuration(r.Grace))
	}
	frame, err := c.run(ctx, db, "send a heartbeat", c.scripts.beat, redis.Call{Keys: []string{rulesKey}, Args: args})
	if err != nil {
		return backend.BeatReply{}, err
	}
	return readBeatReply(frame.Elements()), nil
}

func readBeatReply(parts []wire.Frame) backend.BeatReply {
	reply := backend.BeatReply{RecordID: string(parts[0].Text()), Roster: string(parts[1].Text()), Version: parts[2].Int()}
	reply.IsRefused = reply.Version == 0
	if reply.IsRefused {
		for _, set := range parts[3:] {
			f := set.Elements()
			reply.Sets = append(reply.Sets, backend.RuleSetState{Rules: readRuleSet(f[0]), HasStopped: readBool(f[1])})
		}
		return reply
	}
	lead, records := parts[3].Elements(), parts[4:]
	reply.Lead = backend.LeadRecord{Leads: readBool(lead[0]), Saved: string(lead[1].Text())}
	for _, other := range lead[2:] {
		reply.Lead.Others = append(reply.Lead.Others, string(other.Text()))
	}
	if len(records) > 0 {
		reply.Records = map[string]backend.SweepRecord{}
	}
	for _, record := range records {
		f := record.Elements()
		reply.Records[string(f[0].Text())] = backend.SweepRecord{Requested: f[1].Int(), Urgent: f[2].Int(), Swept: f[3].Int(), IsAssigned: readBool(f[4]), Forced: string(f[5].Text())}
	}
	return reply
}

func spellRuleSet(rules backend.RuleDigests) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(rules)) {
		list = append(list, name+"="+rules[name])
	}
	return strings.Join(list, " ")
}

func readRuleSet(f wire.Frame) backend.RuleDigests {
	rules := backend.RuleDigests{}
	for pair := range strings.FieldsSeq(string(f.Text())) {
		name, definition, _ := strings.Cut(pair, "=")
		rules[name] = definition
	}
	return rules
}

// HasRules implements backend.Elector.
func (c *Cache) HasRules(ctx context.Context, db int) (bool, error) {
	roster, err := c.readRecord(ctx, db, "definitions")
	return roster != "", err
}

// WasFollowed implements backend.Elector.
func (c *Cache) WasFollowed(ctx context.Context, db int, feed string) (bool, error) {
	roster, err := c.readRecord(ctx, db, "leads:"+feed)
	return roster != "", err
}

// Proof implements backend.Elector.
func (c *Cache) Proof(ctx context.Context, db int, settings string) (string, error) {
	return c.readRecord(ctx, db, "proof:"+settings)
}

// readRecord returns one field of the record, or "".
func (c *Cache) readRecord(ctx context.Context, db int, field string) (string, error) {
	op := &route.Op{Command: wire.AppendCommand(nil, "HMGET", rulesKey, field), Slot: slot.Of(rulesKey)}
	if err := c.runOps(ctx, db, op); err != nil {
		return "", fmt.Errorf("read the record of rules: %w", err)
	}
	return string(op.Reply.Elements()[0].Text()), nil
}

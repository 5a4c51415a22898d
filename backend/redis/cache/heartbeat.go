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
	for _, r := range beat.Reports {
		args = append(args, r.Rule, strconv.Itoa(int(r.Asks)), r.Break, r.Servers, r.LastServers, spellBool(r.CanSweep), strconv.Itoa(r.Met), r.Proof.Settings, r.Proof.Facts, r.Proof.Login)
	}
	frame, err := c.run(ctx, db, c.scripts.beat, redis.Call{Keys: []string{rulesKey}, Args: args})
	if err != nil {
		return backend.BeatReply{}, fmt.Errorf("read the record of sweeps: %w", err)
	}
	parts := frame.Elements()
	reply := backend.BeatReply{Roster: string(parts[0].Text()), Version: parts[1].Int(), IsRefused: parts[1].Int() == 0}
	if !reply.IsRefused && len(parts) > 2 {
		reply.Records = map[string]backend.SweepRecord{}
	}
	for _, part := range parts[2:] {
		f := part.Elements()
		if reply.IsRefused {
			reply.Sets = append(reply.Sets, backend.RuleSetState{Rules: readRuleSet(f[0]), HasStopped: readBool(f[1])})
		} else {
			reply.Records[string(f[0].Text())] = backend.SweepRecord{Asked: f[1].Int(), Urgent: f[2].Int(), Met: f[3].Int(), Mine: readBool(f[4]), Break: string(f[5].Text())}
		}
	}
	return reply, nil
}

func spellRuleSet(rules backend.RuleSet) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(rules)) {
		list = append(list, name+"="+rules[name])
	}
	return strings.Join(list, " ")
}

func readRuleSet(f wire.Frame) backend.RuleSet {
	rules := backend.RuleSet{}
	for pair := range strings.FieldsSeq(string(f.Text())) {
		name, definition, _ := strings.Cut(pair, "=")
		rules[name] = definition
	}
	return rules
}

// HasRules implements backend.Elector.
func (c *Cache) HasRules(ctx context.Context, db int) (bool, error) {
	return c.exists(ctx, db, rulesKey)
}

// Proof implements backend.Elector.
func (c *Cache) Proof(ctx context.Context, db int, settings string) (string, error) {
	op := &route.Op{Command: wire.AppendCommand(nil, "HMGET", rulesKey, "proof:"+settings), Slot: slot.Of(rulesKey)}
	c.redis.Run(ctx, db, []*route.Op{op})
	if err := cmp.Or(op.Err, redis.ReplyError(op.Reply)); err != nil {
		return "", fmt.Errorf("read the record of rules: %w", err)
	}
	return string(op.Reply.Elements()[0].Text()), nil
}

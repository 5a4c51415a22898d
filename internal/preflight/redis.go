package preflight

import (
	"context"
	"fmt"
	"slices"

	"levee/backend"
	"levee/backend/checks"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/backend/redis/slot"
	"levee/config"
	"levee/wire"
)

// A redisTest is one run of tests on Redis.
type redisTest struct {
	checks.Report
	server *redis.Server
	// unanswered is the error of a command that Redis did not answer, which makes the findings incomplete.
	unanswered error
}

// ask returns Redis's reply, or its refusal.
func (t *redisTest) ask(ctx context.Context, db int, args ...string) (wire.Frame, error) {
	reply, err := t.server.Ask(ctx, db, args...)
	return reply, t.note(err)
}

func (t *redisTest) note(err error) error {
	if relay.IsSilence(err) {
		t.unanswered = err
	}
	return err
}

// Redis tests the server for the rules that are in force. It fails only if
// Redis does not answer.
func Redis(ctx context.Context, server *redis.Server, rules []config.Rule) (checks.Report, error) {
	t := &redisTest{server: server}
	identity, err := t.identify(ctx)
	if err != nil {
		t.Add(checks.Failure, "cannot use redis.url: "+err.Error(), "give it a user and password that Redis accepts, on a Redis that has HELLO or INFO")
		return t.Report, t.unanswered
	}
	t.Report = testVersion(identity)
	if t.Err() != nil {
		return t.Report, t.unanswered
	}
	if _, err := t.ask(ctx, 0, "COMMAND", "INFO", "GET"); err != nil {
		t.Add(checks.Failure, "cannot read the command table, which says what each command writes: "+err.Error(), "enable COMMAND, and "+t.grant(ctx, "+command"))
	}
	t.testRelayRights(ctx)
	rules = activeRules(rules)
	if len(rules) == 0 {
		return t.Report, t.unanswered
	}
	if identity.Mode != "cluster" && !identity.Primary {
		t.Add(checks.Failure, "this Redis is a replica, which takes no fills", "point redis.url at the primary")
	}
	t.testScripts(ctx)
	t.testEviction(ctx, rules)
	t.testEvictionOfMisses(ctx, rules)
	if _, err := t.ask(ctx, 0, "ACL", "GETUSER", "default"); err != nil {
		t.Add(checks.Warning, "cannot tell which keys a user may read, so guarded reads fail while Redis is away, and so do the LEVEE commands on a whole rule: "+err.Error(),
			"enable ACL, and "+t.grant(ctx, "+acl|getuser"))
	}
	return t.Report, t.unanswered
}

func activeRules(rules []config.Rule) []config.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r config.Rule) bool { return r.Mode == config.ModeBypass })
}

func (t *redisTest) identify(ctx context.Context) (redis.ServerInfo, error) {
	if err := t.server.Recognise(ctx); err != nil {
		return redis.ServerInfo{}, t.note(err)
	}
	identity, err := t.server.Identify(ctx)
	return identity, t.note(err)
}

func testVersion(server redis.ServerInfo) (r checks.Report) {
	switch {
	case server.Mode == "sentinel":
		r.Add(checks.Failure, "redis.url names a sentinel", "list the sentinels under redis.sentinel")
	case checks.OlderThan(server.Version, 7, 0):
		r.Add(checks.Failure, fmt.Sprintf("%s %s is too old: it does not say which commands block", server.Make, server.Version), "upgrade to Redis 7.0 or later")
	default:
		r.Pass("connected to %s %s (%s)", server.Make, server.Version, server.Mode)
	}
	return r
}

// testScripts finds out whether a Redis that looks like one server is sharded.
func (t *redisTest) testScripts(ctx context.Context) {
	const one, another = config.ReservedPrefix + "{a}", config.ReservedPrefix + "{b}"
	if t.server.Upstream().IsSharded() || t.server.TryScript(ctx, 0, one) != nil {
		return
	}
	if t.server.TryScript(ctx, 0, one, another) != nil && t.server.NeedsOneSlot() {
		t.Pass("Redis is sharded behind one address, so each script takes the keys of one slot")
	}
}

// testRuleScript runs a script on one of the rule's keys, and on a key of Levee's in its slot.
func (t *redisTest) testRuleScript(ctx context.Context, rule config.Rule) {
	key := exampleKey(rule)
	err := t.server.TryScript(ctx, rule.DB, key, config.ReservedPrefix+"{"+slot.Tag(slot.Of(key))+"}"+key)
	if redis.IsRefusal(err) && !redis.IsPassing(err) {
		t.Add(checks.Failure, "Redis does not run Levee's scripts: "+err.Error(),
			"enable EVAL and EVALSHA; if Redis is sharded, it must place keys by their {hash tags}, as Redis Cluster does")
	}
}

// levelIfCannotWrite returns how much it matters that a rule cannot write: in shadow mode it does not write yet.
func levelIfCannotWrite(rule config.Rule) checks.Level {
	if rule.Mode == config.ModeShadow {
		return checks.Warning
	}
	return checks.Failure
}

// testEvictionOfMisses warns of the policy that evicts Levee's short-lived keys before any value.
func (t *redisTest) testEvictionOfMisses(ctx context.Context, rules []config.Rule) {
	if !slices.ContainsFunc(rules, func(rule config.Rule) bool { return rule.FilledByClient() }) {
		return
	}
	if policy, _ := t.server.EvictionPolicy(ctx); policy == "volatile-ttl" {
		t.Add(checks.Warning, "the eviction policy volatile-ttl first drops the keys by which fill: client tells an old value from a new one",
			"change maxmemory-policy to volatile-lru")
	}
}

func (t *redisTest) testEviction(ctx context.Context, rules []config.Rule) {
	level := checks.Pass
	for _, rule := range rules {
		if rule.Write == config.WriteBehind {
			level = max(level, levelIfCannotWrite(rule))
		}
	}
	if level == checks.Pass {
		return
	}
	policy, err := t.server.EvictionPolicy(ctx)
	switch {
	case t.note(err) != nil:
		t.Add(level, "write: behind needs to know that Redis evicts no queued write: "+err.Error(), "enable INFO, and "+t.grant(ctx, "+info"))
	case backend.KeepsBacklogs(policy):
		t.Pass("the eviction policy %s keeps queued writes", policy)
	default:
		t.Add(level, "the eviction policy "+policy+" can drop writes that wait for the database", "change maxmemory-policy from "+policy+" to noeviction or volatile-lru")
	}
}

// Rule tests what one rule needs of a Redis that has passed. It fails only if
// Redis does not answer.
func Rule(ctx context.Context, server *redis.Server, rule config.Rule) (checks.Report, error) {
	t := &redisTest{server: server}
	// Any reply shows that the database could be chosen, even LOADING or MISCONF.
	link := server.Home().Shared(server.Login(rule.DB), 0)
	if _, err := link.DoAll(ctx, wire.AppendCommand(nil, "PING")); t.note(err) != nil {
		t.Add(checks.Failure, fmt.Sprintf("Redis has no database %d for this user: %v", rule.DB, err), "correct the rule's db, or the user's rights; a Redis Cluster has only database 0")
		return t.Report, t.unanswered
	}
	switch {
	case !server.NeedsOneSlot():
	case rule.DB != 0 && server.Upstream().IsSharded():
		t.Add(checks.Failure, "db: a Redis Cluster has only database 0", "remove the setting")
	case rule.Write == config.WriteBehind:
		t.Add(levelIfCannotWrite(rule), "write: behind stores a value and queues it in one step, which a Redis Cluster, or any sharded Redis, cannot do across slots", "use through")
	}
	t.testRuleRights(ctx, rule)
	if t.Err() == nil {
		t.testRuleScript(ctx, rule)
	}
	if rule.Local.MaxBytes > 0 {
		t.testTracking(ctx, rule)
	}
	return t.Report, t.unanswered
}

func (t *redisTest) testTracking(ctx context.Context, rule config.Rule) {
	link := t.server.Home().Open(relay.Login{Credentials: t.server.Credentials(), DB: rule.DB, RESP3: true})
	defer link.Close()
	if _, err := redis.Ask(ctx, link, "CLIENT", "TRACKING", "ON"); t.note(err) != nil {
		t.Add(checks.Warning, "local: Redis does not report changes, so no value is copied: "+err.Error(), "enable HELLO and CLIENT, and "+t.grant(ctx, "+client|tracking"))
	}
}

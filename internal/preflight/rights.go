package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"levee/backend/checks"
	"levee/config"
)

// user returns the name of Levee's own user, which a certificate may have chosen.
func (t *redisTest) user(ctx context.Context) (string, error) {
	own := t.server.Credentials()
	if own.Given() {
		return own.User, nil
	}
	name, err := t.ask(ctx, 0, "ACL", "WHOAMI")
	if err != nil {
		return own.Name(), err
	}
	return string(name.Text()), nil
}

// grant returns the fix that gives Levee's user more rights.
func (t *redisTest) grant(ctx context.Context, rights string) string {
	user, _ := t.user(ctx)
	return "run ACL SETUSER " + user + " " + rights
}

// refused asks Redis, by ACL DRYRUN, whether it would allow commands. It returns those that
// Levee's user may not run, spelt as rights, or an error if Redis does not say.
func (t *redisTest) refused(ctx context.Context, db int, commands [][]string) (string, error) {
	user, err := t.user(ctx)
	if err != nil {
		return "", err
	}
	var rights []string
	for _, command := range commands {
		verdict, err := t.ask(ctx, db, append([]string{"ACL", "DRYRUN", user}, command...)...)
		if err != nil && !verdict.HasPrefix("-ERR Command ") {
			return "", err
		}
		right := "+" + strings.ToLower(command[0])
		if !verdict.HasPrefix("+OK") && !slices.Contains(rights, right) {
			rights = append(rights, right)
		}
	}
	return strings.Join(rights, " "), nil
}

// warnIfRefused tests the rights that only one feature needs.
func (t *redisTest) warnIfRefused(ctx context.Context, db int, loss, keys string, commands ...[]string) {
	if rights, _ := t.refused(ctx, db, commands); rights != "" {
		t.Add(checks.Warning, loss, "see that those commands are enabled, and "+t.grant(ctx, fmt.Sprintf(keys, rights)))
	}
}

// testRelayRights tests the questions that Levee asks about any client's keys.
func (t *redisTest) testRelayRights(ctx context.Context) {
	const anyKey, onAnyKey = "any key of a client's", `"(%%R~* %s)"`
	native, _ := t.ask(ctx, 0, "COMMAND", "INFO", "BF.ADD")
	if entries := native.Elements(); len(entries) == 1 && !entries[0].IsNull() {
		t.warnIfRefused(ctx, 0, "the Redis user may not ask the TYPE of every key, so BF.* commands on those fail", onAnyKey, []string{"TYPE", anyKey})
	}
	if t.server.Upstream().IsSharded() {
		t.warnIfRefused(ctx, 0, "the Redis user may not ask whether any key EXISTS, so a script fails when its slot moves", onAnyKey, []string{"EXISTS", anyKey})
	}
}

// typedCommands returns the commands that fill a key of a type, and a few of the type's reads,
// since Levee may have to repeat a client's read.
func typedCommands(kind config.Type, key string) [][]string {
	return map[config.Type][][]string{
		config.Hash: {{"PEXPIRE", key, "1"}, {"HSET", key, "", ""}, {"HGETALL", key}, {"HLEN", key}},
		config.List: {{"PEXPIRE", key, "1"}, {"RPUSH", key, ""}, {"LRANGE", key, "0", "0"}, {"LLEN", key}},
		config.Set:  {{"PEXPIRE", key, "1"}, {"SADD", key, ""}, {"SMEMBERS", key}, {"SISMEMBER", key, ""}},
		config.ZSet: {{"PEXPIRE", key, "1"}, {"ZADD", key, "0", ""}, {"ZRANGE", key, "0", "0"}, {"ZSCORE", key, ""}},
		config.Geo:  {{"PEXPIRE", key, "1"}, {"ZADD", key, "0", ""}, {"ZRANGE", key, "0", "0"}, {"GEOPOS", key, ""}},
	}[kind]
}

func exampleKey(rule config.Rule) string {
	return string(rule.Key.AppendKey(nil, slices.Repeat([][]byte{[]byte("1")}, len(rule.Key.Names()))))
}

func (t *redisTest) testRuleRights(ctx context.Context, rule config.Rule) {
	key := exampleKey(rule)
	own := config.ReservedPrefix + "{0}" + key
	commands := [][]string{
		{"EVALSHA", "0", "2", key, own}, {"EVAL", "", "2", key, own}, {"GET", key}, {"SET", key, ""}, {"DEL", key, own}, {"EXISTS", key},
		{"TYPE", key}, {"PTTL", key}, {"PEXPIRETIME", key}, {"GET", own}, {"SET", own, ""}, {"PEXPIRE", own, "1"},
		{"HSET", own, "", ""}, {"HMGET", own, ""}, {"HDEL", own, ""}, {"ZADD", own, "0", ""}, {"ZPOPMIN", own}, {"TIME"},
	}
	if rule.Write == config.WriteBehind {
		commands = append(commands, []string{"XADD", own, "*", "", ""}, []string{"XRANGE", own, "-", "+"}, []string{"XDEL", own, "0"},
			[]string{"XLEN", own}, []string{"HGET", own, ""}, []string{"HEXISTS", own, ""})
	}
	if rule.HasUnknownKeys() {
		commands = append(commands, []string{"ZSCORE", own, ""}, []string{"ZRANGE", own, "0", "0"}, []string{"ZREM", own, ""})
	}
	if rule.FilledByClient() {
		commands = append(commands, []string{"PEXPIRE", key, "1"}, []string{"PTTL", own})
	}
	commands = append(commands, typedCommands(rule.Type, key)...)
	rights, err := t.refused(ctx, rule.DB, commands)
	const fix = "+acl|dryrun +acl|whoami"
	switch {
	case err != nil && rule.TakesOverWrites():
		t.Add(levelIfCannotWrite(rule), "Redis must say whether a client may SET a key, since this rule does not relay that: "+err.Error(), "enable ACL, and "+t.grant(ctx, fix))
	case err != nil:
		t.Add(checks.Warning, "cannot test the Redis user's rights: "+err.Error(), "enable ACL, and "+t.grant(ctx, fix))
	case rights != "":
		t.Add(checks.Failure, "the Redis user may not run Levee's commands on this rule's keys and its own, or Redis has them disabled",
			t.grant(ctx, fmt.Sprintf("~%s* ~%s* %s", config.ReservedPrefix, rule.Key.Prefix(), rights)))
	case rule.FilledByClient():
		t.Pass("the Redis user may run Levee's scripts on these keys and its own")
	default:
		t.Pass("the Redis user may fill these keys")
	}
	t.warnIfRefused(ctx, rule.DB, "Levee cannot SCAN, so old values last their TTL after a change that the binlog cannot trace to keys", "%s", []string{"SCAN", "0"})
	if !rule.Index.Confirm {
		filter := rule.Index.Filter
		t.warnIfRefused(ctx, rule.DB, "the Redis user may not use index.filter, so rejections are confirmed by SQL", "~"+strings.ReplaceAll(filter, "%", "%%")+" %s",
			[]string{"EVALSHA", "0", "1", filter}, []string{"GETRANGE", filter, "0", "0"}, []string{"STRLEN", filter},
			[]string{"GETBIT", filter, "0"}, []string{"SETRANGE", filter, "0", ""}, []string{"INFO"})
	}
}

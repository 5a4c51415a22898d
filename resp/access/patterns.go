package access

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"levee/backend/redis/relay"
	"levee/config"
	"levee/guard"
	"levee/wire"
	"levee/wire/command"
)

// MayReadAll asks Redis whether credentials may GET every key of a rule.
func (c *Checker) MayReadAll(credentials relay.Credentials, rule *guard.Rule) (bool, error) {
	reads, err := c.readsOf(c.health.UntilDown(), relay.Login{Credentials: credentials, DB: rule.DB()})
	if errors.Is(err, relay.ErrRefused) {
		return false, nil
	}
	return reads[readOf(rule, "get")], err
}

// readsOf returns the rules that login may read whole. Redis judges a new
// connection's reads of one key of each, and the user's key patterns say whether
// that key proves the right to them all.
func (c *Checker) readsOf(ctx context.Context, login relay.Login) (map[rulePermission]bool, error) {
	rules := c.rules()
	if len(rules) == 0 {
		return nil, nil
	}
	user, err := c.redis.Ask(ctx, 0, "ACL", "GETUSER", login.Name())
	if err != nil {
		return nil, fmt.Errorf("cannot tell which keys this user may read: %w", err)
	}
	selectors := selectorsOf(user)
	var asked []rulePermission
	var probes [][]byte
	for _, r := range rules {
		probe := r.Keys.KeyOf([]byte(config.ReservedPrefix))
		for name, reading := range command.Readings() {
			if r.DB() == login.DB && provesAll(selectors, probe, r.Config().Key, reading.MayWrite) {
				asked, probes = append(asked, readOf(r, name)), append(probes, wire.AppendCommand(nil, name, probe))
			}
		}
	}
	if asked == nil {
		return nil, nil
	}
	replies, err := c.redis.Try(ctx, login, probes...)
	if err != nil {
		return nil, err
	}
	reads := map[rulePermission]bool{}
	for i, question := range asked {
		if passedACL(replies[i]) {
			reads[question] = true
		}
	}
	return reads, nil
}

// A selector is the key patterns, such as %R~cache:*, of one set of a user's rights.
type selector []string

// selectorsOf reads a reply to ACL GETUSER.
func selectorsOf(user wire.Frame) []selector {
	selectors := []selector{strings.Fields(string(user.Field("keys").Text()))}
	for _, other := range user.Field("selectors").All() {
		selectors = append(selectors, strings.Fields(string(other.Field("keys").Text())))
	}
	return selectors
}

// provesAll reports whether a user who may read the key probe may read every key of the pattern. Redis does not say
// which selector allowed a command, so every selector that matches probe must cover all the keys.
func provesAll(selectors []selector, probe string, keys config.Pattern, writes bool) bool {
	covered := false
	for _, patterns := range selectors {
		mayMatch, covers := false, false
		for _, pattern := range patterns {
			rights, glob, _ := strings.Cut(pattern, "~")
			if rights == "%W" || (writes && rights == "%R") {
				continue
			}
			before, middle, after := cutGlob(glob)
			mayMatch = mayMatch || (strings.HasPrefix(probe, before) && strings.HasSuffix(probe, after))
			covers = covers || (middle == "*" && strings.HasPrefix(keys.Prefix(), before) && strings.HasSuffix(keys.Suffix(), after))
		}
		if mayMatch && !covers {
			return false
		}
		covered = covered || covers
	}
	return covered
}

// cutGlob returns the plain text at each end of a glob, and what is between.
func cutGlob(glob string) (before, middle, after string) {
	const special = `*?[]\`
	first := strings.IndexAny(glob, special)
	if first < 0 {
		return glob, "", glob
	}
	end := strings.LastIndexAny(glob, special) + 1
	if strings.Count(glob, "[") > strings.Count(glob, "]") {
		// A class that is never closed takes in the rest.
		end = len(glob)
	}
	return glob[:first], glob[first:end], glob[end:]
}

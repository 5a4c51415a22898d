package resp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend/relay"
	"levee/backend/store"
	"levee/config"
	"levee/resp/command"
	"levee/resp/wire"
)

// readsOf returns the rules that login may read whole. Redis judges a new
// connection's reads of one key of each, and the user's key patterns say whether
// that key stands for them all.
func (s *Server) readsOf(ctx context.Context, login relay.Login) (map[ruleRead]bool, error) {
	rules := s.Guard.Rules()
	if len(rules) == 0 {
		return nil, nil
	}
	own := s.Store.Pool().Shared(relay.Login{Credentials: s.Store.Credentials()}, 0)
	user, err := store.Ask(ctx, own, "ACL", "GETUSER", login.Name())
	if err != nil {
		return nil, fmt.Errorf("cannot tell which keys this user may read: %w", err)
	}
	selectors := selectorsOf(user)
	var asked []ruleRead
	var probes [][]byte
	for _, r := range rules {
		probe := r.KeyOf([]byte(config.ReservedPrefix))
		for _, name := range []string{"get", "mget", "getex"} {
			if r.DB() == login.DB && standsForAll(selectors, probe, r.Config().Key, name == "getex") {
				asked, probes = append(asked, readOf(r, name)), append(probes, wire.AppendCommand(nil, name, probe))
			}
		}
	}
	if asked == nil {
		return nil, nil
	}
	replies, err := s.Store.Pool().Try(ctx, relay.Login{Credentials: login.Credentials, DB: login.DB}, probes...)
	if err != nil {
		return nil, err
	}
	reads := map[ruleRead]bool{}
	for i, read := range asked {
		if passedACL(replies[i]) {
			reads[read] = true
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

// standsForAll reports whether a user who may read the key probe may read every
// key of the pattern. Redis does not say which selector allowed a command, so each
// that may have must cover them all.
func standsForAll(selectors []selector, probe string, keys config.Pattern, writes bool) bool {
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

// passedACL reports whether a reply shows that Redis lets its client run the
// command. These errors come only after the ACLs have passed it.
func passedACL(reply wire.Frame) bool {
	return !reply.IsError() || slices.ContainsFunc([]string{
		"-WRONGTYPE", "-LOADING", "-BUSY", "-MASTERDOWN", "-READONLY", "-OOM", "-MISCONF", "-NOREPLICAS",
		"-MOVED", "-ASK", "-TRYAGAIN", "-CLUSTERDOWN",
	}, reply.HasPrefix)
}

// isRefusal reports whether Redis turned a command down for who sent it.
func isRefusal(reply wire.Frame) bool {
	return reply.IsError() && (reply.HasPrefix("-NOPERM") || reply.HasPrefix("-NOAUTH") || reply.HasPrefix("-WRONGPASS"))
}

// followAccess ends the grants that a call, or Redis's reply to it, puts in doubt.
func (s *session) followAccess(c *call) {
	if !isRefusal(c.reply) {
		if c.spec.Role == command.Access {
			s.revokeBy(c)
		}
		return
	}
	switch credentials, logsIn := credentialsIn(c); {
	case logsIn:
		s.server.grants.revokeLogin(credentials)
	case c.reply.HasPrefix("-NOAUTH"):
		s.server.grants.revokeLogin(s.login.Credentials)
	case c.spec.Role != command.Setting || c.spec.Name == "select":
		// Drivers try CLIENT SETINFO on every connection, whatever their rights.
		s.server.grants.revokeUser(s.login.Name())
	}
}

// revokeIfLost takes the changes of rights in b that have no reply to have run.
func (s *session) revokeIfLost(b *batch) {
	for i := range b.calls {
		c := &b.calls[i]
		if !errors.Is(c.err, relay.ErrLost) {
			continue
		}
		if c.spec.Role == command.Access {
			s.revokeBy(c)
		}
		if c.spec.Role == command.Exec && (b.changesAccess() || (s.tx != nil && s.tx.changesAccess)) {
			s.server.grants.revoke(func(string) bool { return true })
		}
	}
}

func (b *batch) changesAccess() bool {
	return slices.ContainsFunc(b.calls, func(c call) bool { return c.spec.Role == command.Access })
}

// revokeBy ends the grants of the users whom an Access command may change.
func (s *session) revokeBy(c *call) {
	names := c.Args[2:]
	if c.spec.Name == "acl|setuser" {
		names = names[:min(1, len(names))]
	}
	s.server.grants.revoke(func(user string) bool {
		switch c.spec.Name {
		case "acl|load":
			return true
		case "config|set":
			return user == "default" && slices.ContainsFunc(names, func(name []byte) bool { return command.Is(name, "requirepass") })
		}
		return slices.ContainsFunc(names, func(name []byte) bool { return string(name) == user })
	})
}

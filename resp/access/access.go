// Package access asks Redis who may do what, for the answers that Levee gives in Redis's place. It denies
// by default: a question that fails, that Redis does not know or that gets an unexpected reply grants
// nothing.
package access

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"levee/backend/pause"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/guard"
	"levee/wire"
)

// A Checker asks Redis about access for one instance, and caches the answers.
type Checker struct {
	*RuleGrants
	redis  *redis.Server
	health *relay.Health
	rules  func() []*guard.Rule
	// needsAuth is whether a new connection last got NOAUTH.
	needsAuth atomic.Bool
	permits   permits
	// anonymous lets the clients that connect without a login share one question.
	anonymous sharedQuestion
}

// NewChecker returns a Checker for the rules that are in force at any moment.
func NewChecker(server *redis.Server, health *relay.Health, rules func() []*guard.Rule) *Checker {
	return &Checker{RuleGrants: newGrants(), redis: server, health: health, rules: rules}
}

// Run keeps the grants up to date until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	for asked := false; ctx.Err() == nil; {
		if !asked {
			// Remote clients can connect during an outage only if this is known.
			_, err := c.NeedsAuth()
			asked = err == nil
		}
		c.noteLoginsInUse()
		for _, login := range c.due() {
			c.renew(login, func() (map[rulePermission]bool, error) { return c.readsOf(c.health.UntilSlow(), login) })
		}
		pause.For(ctx, renewPause)
		select {
		case <-c.changed:
		case <-time.After(renewInterval / 5):
		case <-ctx.Done():
		}
	}
}

func (c *Checker) noteLoginsInUse() {
	own := c.redis.Credentials()
	for _, pool := range c.redis.Upstream().Pools() {
		for _, login := range pool.Logins() {
			// A user made for Levee alone would only fill the ACL LOG.
			if login.Credentials != own || own.Name() == "default" || c.Knows(own, login.DB) {
				c.Note(login)
			}
		}
	}
}

// isOpen reports whether Redis shows that a new connection needs no password.
// The shared connections cannot tell: they stay logged in when one is set.
func (c *Checker) isOpen(ctx context.Context) (bool, error) {
	replies, err := c.redis.Try(ctx, relay.Login{}, wire.AppendCommand(nil, "PING"))
	if err != nil && !errors.Is(err, relay.ErrNeedsAuth) {
		return false, err
	}
	needsAuth := err != nil || replies[0].HasPrefix("-NOAUTH")
	c.needsAuth.Store(needsAuth)
	if needsAuth {
		c.RevokeLogin(relay.Credentials{})
		return false, nil
	}
	return replies[0].HasPrefix("-NOPERM") || passedACL(replies[0]), nil
}

// NeedsAuth reports whether Redis wants a password. If it cannot be asked, its
// last answer comes with the error.
func (c *Checker) NeedsAuth() (bool, error) {
	_, err := c.isOpen(c.health.UntilSlow())
	return c.needsAuth.Load(), err
}

// Admits reports whether Redis lets a new connection in with the credentials.
func (c *Checker) Admits(credentials relay.Credentials) (bool, error) {
	if !credentials.Given() {
		return c.anonymous.ask(func() (bool, error) { return c.isOpen(c.waitContext(c.Knows(credentials, AnyDB))) })
	}
	_, err := c.redis.Try(c.waitContext(c.Knows(credentials, AnyDB)), relay.Login{Credentials: credentials})
	return err == nil, err
}

// Try runs a change of a connection's state on a spare connection with the given login, to see whether Redis accepts it.
// A caller that can answer without Redis does not wait out a stall.
func (c *Checker) Try(login relay.Login, command []byte, hasOtherAnswer bool) (wire.Frame, error) {
	replies, err := c.redis.Try(c.waitContext(hasOtherAnswer), login, command)
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}

// waitContext ends when a client should stop waiting for Redis: sooner if it can be served without.
func (c *Checker) waitContext(canDoWithout bool) context.Context {
	if canDoWithout {
		return c.health.UntilSlow()
	}
	return c.health.UntilDown()
}

// passedACL reports whether a reply shows that Redis lets its client run the
// command. These errors come only after the ACLs have passed it.
func passedACL(reply wire.Frame) bool {
	return !reply.IsError() || slices.ContainsFunc([]string{
		"-WRONGTYPE", "-LOADING", "-BUSY", "-MASTERDOWN", "-READONLY", "-OOM", "-MISCONF", "-NOREPLICAS",
		"-MOVED", "-ASK", "-TRYAGAIN", "-CLUSTERDOWN",
	}, reply.HasPrefix)
}

// IsRefusal reports whether Redis turned a command down for who sent it.
func IsRefusal(reply wire.Frame) bool {
	return reply.IsError() && (reply.HasPrefix("-NOPERM") || reply.HasPrefix("-NOAUTH") || reply.HasPrefix("-WRONGPASS"))
}

// ShowsRefusal is IsRefusal, and also true of a script that was refused one of its
// own commands, and so has run in part.
func ShowsRefusal(reply wire.Frame) bool {
	return reply.IsError() && (IsRefusal(reply) || reply.HasPrefix("-ERR The user executing the script") || reply.HasPrefix("-ERR ACL failure in script"))
}

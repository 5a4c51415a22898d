// Package cache does Levee's own work in Redis, with Levee's own credentials.
// Every key that it adds starts with "levee:".
package cache

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/redis"
)

// A Cache is Levee's own access to Redis.
type Cache struct {
	redis   *redis.Server
	scripts scripts
	// instance tells this process from the others.
	instance string
}

var _ backend.Cache = (*Cache)(nil)

type scripts struct {
	lease, fill, refresh, turn, lead, drop, retract, void, signal, describe script
	enlist, ended, release, strings, recorded, remove                       script
	backlogScripts
}

// New returns the Cache of one instance.
func New(server *redis.Server) *Cache {
	return &Cache{redis: server, instance: rand.Text(), scripts: scripts{
		lease:    newScript("state", "lease"),
		fill:     newScript("state", "fill"),
		refresh:  newScript("state", "refresh"),
		turn:     newScript("turn"),
		lead:     newScript("state", "lead"),
		drop:     newScript("state", "drop"),
		describe: newScript("state", "describe"),
		retract:  newScript("state", "retract"),
		void:     newScript("state", "void"),
		signal:   newScript("signal"),
		enlist:   newScript("state", "enlist"),
		ended:    newScript("state", "ended"),
		release:  newScript("state", "release"),
		strings:  newScript("strings"),
		recorded: newScript("state", "recorded"),
		remove:   newScript("remove"),

		backlogScripts: newBacklogScripts(),
	}}
}

// Drop ends every wait for Redis. The leases that were taken so far can no longer fill.
func (s *Cache) Drop() { s.redis.Drop() }

// EvictionPolicy returns Redis's maxmemory-policy, which is never empty.
func (s *Cache) EvictionPolicy(ctx context.Context) (string, error) {
	return s.redis.EvictionPolicy(ctx)
}

// NewToken returns a lease token, which is good until the next failover. That
// may bring back a lease that a write had voided.
func (s *Cache) NewToken() string { return s.tokenPrefix() + rand.Text() }

func (s *Cache) tokenPrefix() string { return strconv.FormatInt(s.redis.Era(), 10) + ":" }

func (s *Cache) isCurrent(token string) bool { return strings.HasPrefix(token, s.tokenPrefix()) }

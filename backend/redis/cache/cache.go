// Package cache is the backend.Cache on Redis. It works with Levee's own credentials,
// and every key that it adds starts with "levee:".
//
// Package backend says what each method promises. A step that must be atomic is a
// script in the folder lua, named after its method.
package cache

import (
	"context"
	"crypto/rand"

	"levee/backend"
	"levee/backend/redis"
	"levee/config"
	"levee/wire"
)

// A Cache is one instance's own access to Redis.
type Cache struct {
	redis   *redis.Server
	kind    config.Type
	scripts scripts
	scratch map[string]wire.Script
	// instance tells this process from the others.
	instance string
}

var _ backend.Cache = (*Cache)(nil)

// New returns the Cache of one instance.
func New(server *redis.Server) *Cache {
	return &Cache{redis: server, kind: config.String, scripts: newScripts(config.String), scratch: newScratchScripts(), instance: rand.Text()}
}

// Holding implements backend.Cache.
func (c *Cache) Holding(kind config.Type) backend.Cache {
	if kind.IsString() {
		return c
	}
	return &Cache{redis: c.redis, kind: kind, scripts: newScripts(kind), scratch: c.scratch, instance: c.instance}
}

// Era implements backend.Cache.
func (c *Cache) Era() int64 { return c.redis.Era() }

// Incarnation implements backend.Cache.
func (c *Cache) Incarnation(ctx context.Context) string { return c.redis.Incarnation(ctx) }

// Drop implements backend.Cache.
func (c *Cache) Drop() { c.redis.Drop() }

// EvictionPolicy implements backend.Cache.
func (c *Cache) EvictionPolicy(ctx context.Context) (string, error) {
	return c.redis.EvictionPolicy(ctx)
}

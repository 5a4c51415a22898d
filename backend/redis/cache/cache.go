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
)

// A Cache is one instance's own access to Redis.
type Cache struct {
	redis   *redis.Server
	scripts scripts
	// byType has the views that Holding returns, by the name of their type in Redis.
	byType map[string]*Cache
	// instance tells this process from the others.
	instance string
}

var _ backend.Cache = (*Cache)(nil)

// New returns the Cache of one instance.
func New(server *redis.Server) *Cache {
	byType, instance := map[string]*Cache{}, rand.Text()
	for _, kind := range []config.Type{config.String, config.Hash, config.List, config.Set, config.ZSet} {
		byType[kind.InRedis()] = &Cache{redis: server, scripts: newScripts(kind.InRedis()), byType: byType, instance: instance}
	}
	return byType[config.String.InRedis()]
}

// Holding implements backend.Cache.
func (c *Cache) Holding(kind config.Type) backend.Cache { return c.byType[kind.InRedis()] }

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

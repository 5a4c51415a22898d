// Package adopt writes a configuration from what an application has cached, and
// tests one against the servers. It only ever reads from Redis and the database, and
// prints no password and no column's value.
package adopt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"levee/backend"
	"levee/backend/redis"
	"levee/config"
	"levee/guard/table"
	"levee/internal/adopt/infer"
	"levee/internal/adopt/opaque"
	"levee/wire"
)

const (
	maxSamples = 100
	// Sampling ends once the values take maxSampleBytes. It leaves out a longer string,
	// and a collection of more than maxElements.
	maxSampleBytes = 64 << 20
	maxElements    = 10_000
	// stepTimeout bounds each step: one connection, or the work on one rule.
	stepTimeout = 30 * time.Second
)

// A sample is a key in Redis, with what has been found out about it so far.
type sample struct {
	key string
	id  backend.ID
	// ttl is the time left, and negative for a key that does not expire.
	ttl time.Duration
	// takeSamples sets value, and loadRows sets row.
	value []byte
	row   backend.Row
}

// withIDs returns the samples that a rule matches.
func withIDs(rule *config.Rule, shape backend.Shape, samples []sample) (matched []sample) {
	for _, s := range samples {
		s.id = table.ParseID(rule, shape, s.key)
		if s.id != nil {
			matched = append(matched, s)
		}
	}
	return matched
}

// askEach sends one command about each key, which comes before the other arguments.
func askEach(ctx context.Context, server *redis.Server, db int, keys []sample, name string, args ...string) ([]wire.Frame, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	names, commands := make([][]byte, len(keys)), make([][]byte, len(keys))
	for i, s := range keys {
		names[i], commands[i] = []byte(s.key), wire.AppendCommand(nil, append([]string{name, s.key}, args...)...)
	}
	replies, err := server.Do(ctx, server.Login(db), names, commands)
	if i := slices.IndexFunc(replies, wire.Frame.IsError); i >= 0 {
		return nil, fmt.Errorf("%s: %w", name, redis.Refusal(replies[i].Text()))
	}
	return replies, err
}

// readCommands are the commands that measure a value of one type, and that read it whole.
type readCommands struct {
	length, read string
	args         []string
}

var commandsByType = map[string]readCommands{
	"string": {"STRLEN", "GET", nil}, "hash": {"HLEN", "HGETALL", nil}, "set": {"SCARD", "SMEMBERS", nil},
	"list": {"LLEN", "LRANGE", []string{"0", "-1"}}, "zset": {"ZCARD", "ZRANGE", []string{"0", "-1", "WITHSCORES"}},
}

// takeSamples reads the values of keys that have the rule's type, one at a time.
func takeSamples(ctx context.Context, server *redis.Server, rule *config.Rule, found []sample) (samples []sample, err error) {
	how, maxLength := commandsByType[rule.Type.InRedis()], max(maxElements, rule.MaxRows)
	if rule.Type.IsString() {
		maxLength = maxSampleBytes
	}
	lengths, err := askEach(ctx, server, rule.DB, found, how.length)
	if err != nil {
		return nil, fmt.Errorf("read cached values: %w", err)
	}
	bytes := 0
	for i, s := range found {
		if lengths[i].Int() > maxLength || bytes >= maxSampleBytes {
			continue
		}
		replies, err := askEach(ctx, server, rule.DB, found[i:i+1], how.read, how.args...)
		if err != nil {
			return nil, fmt.Errorf("read cached values: %w", err)
		}
		s.value = valueIn(rule.Type, replies[0])
		if s.value != nil { // it may have expired since the scan
			samples, bytes = append(samples, s), bytes+len(s.value)
		}
	}
	return samples, nil
}

// valueIn returns a value as a Source would load it, or nil if there is none.
func valueIn(kind config.Type, reply wire.Frame) (value []byte) {
	switch {
	case reply.IsNull():
		return nil
	case kind.IsString():
		return append([]byte{}, reply.Text()...)
	}
	elements := reply.Elements()
	for i := range elements {
		if kind.InRedis() == "zset" {
			i ^= 1 // the score comes first
		}
		value = backend.AppendItem(value, elements[i].Text())
	}
	return value
}

func idsOf(samples []sample) (ids []backend.ID) {
	for _, s := range samples {
		ids = append(ids, s.id)
	}
	return ids
}

// loadRows sets the row of each sample.
func loadRows(ctx context.Context, source backend.Source, samples []sample) error {
	for batch := range slices.Chunk(samples, source.Shape().MaxLoad) {
		rows, err := source.Load(ctx, backend.Unlimited{}, idsOf(batch))
		for i, row := range rows {
			batch[i].row, err = row, cmp.Or(err, row.Err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// firstIDs returns a page of the table's IDs, read as an index build reads it.
func firstIDs(ctx context.Context, source backend.Source) (ids []backend.ID, err error) {
	page, err := source.Scan(ctx, backend.Unlimited{}, nil)
	if err != nil {
		return nil, err
	}
	err = page.Visit(ctx, backend.Unlimited{}, func(parts [][]byte) {
		id := make(backend.ID, len(parts))
		for i, part := range parts {
			id[i] = string(part)
		}
		ids = append(ids, id)
	})
	return ids, err
}

// isNull reports whether a value is one that applications cache for "no such row".
func isNull(value []byte) bool {
	_, isKnown := opaque.KnownNull(value)
	return isKnown || infer.IsMarker(value)
}

// formOf names the form of the first value, or element, that is neither JSON nor plain text.
func formOf(kind config.Type, samples []sample) string {
	for _, s := range samples {
		parts := [][]byte{s.value}
		if !kind.IsString() {
			parts = slices.Collect(backend.Items(s.value))
		}
		for _, part := range parts {
			if form := opaque.Form(part); form != "" && !isNull(part) {
				return form
			}
		}
	}
	return ""
}

func cannotWrite(kind config.Type, form string) string {
	if kind.IsString() {
		return fmt.Sprintf("The values are %s, which Levee cannot write.", form)
	}
	return fmt.Sprintf("The elements are %s, which Levee cannot write, and fill: client is only for strings.", form)
}

// count writes a number with its noun.
func count(n int, noun string) string { return fmt.Sprint(n, " ", english.PluralWord(n, noun, "")) }

// describe says how many keys there are, and names the first.
func describe(what string, keys []sample) string {
	return fmt.Sprintf("%s (%s, such as %q)", what, count(len(keys), "key"), keys[0].key)
}

func lowerFirst(sentence string) string { return strings.ToLower(sentence[:1]) + sentence[1:] }

func first[T any](n int, list []T) []T { return list[:min(len(list), n)] }

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

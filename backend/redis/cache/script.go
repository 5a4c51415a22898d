package cache

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"time"

	"levee/backend/redis"
	"levee/wire"
)

// keysPerCall bounds the time for which one script keeps Redis busy.
const keysPerCall = 128

//go:embed lua
var lua embed.FS

// A script is Lua that returns an array.
type script = wire.Script

func newScript(names ...string) script { return wire.NewScript(lua, names...) }

// A call is one run of a script.
type call struct {
	keys []string
	args []any
}

// runEach runs a script over n items in one round trip, and returns one result
// per item. A call starts with the common arguments, and add appends an item's.
//
// In a cluster each item is a call of its own. If only some fail, their results
// are nil and the others' come with the error.
func (s *Cache) runEach(ctx context.Context, db int, sc script, common []any, n int, add func(*call, int)) ([]any, error) {
	sharded, perCall := s.redis.Upstream().IsSharded(), keysPerCall
	if sharded {
		perCall = 1
	}
	var calls []*redis.Call
	for first := 0; first < n; first += perCall {
		c := &call{args: append([]any(nil), common...)}
		for i := first; i < min(n, first+perCall); i++ {
			add(c, i)
		}
		args := make([]string, len(c.args))
		for i, arg := range c.args {
			args[i] = spell(arg)
		}
		calls = append(calls, &redis.Call{Keys: c.keys, Args: args})
	}
	s.redis.Eval(ctx, db, sc, calls...)

	var results []any
	var err error
	for _, c := range calls {
		err = cmp.Or(err, c.Err)
		switch {
		case c.Err == nil:
			for _, element := range c.Reply.All() {
				results = append(results, decode(element))
			}
		case sharded:
			results = append(results, nil)
		default:
			return nil, err
		}
	}
	return results, err
}

func decode(reply wire.Frame) any {
	switch {
	case reply.HasPrefix(":"):
		return int64(reply.Int())
	case reply.HasPrefix("*"):
		var elements []any
		for _, element := range reply.All() {
			elements = append(elements, decode(element))
		}
		return elements
	}
	return string(reply.Text())
}

func milliseconds(result any) time.Duration {
	ms := result.(int64)
	return time.Duration(ms) * time.Millisecond
}

// spell writes an argument for Redis.
func spell(arg any) string {
	switch arg := arg.(type) {
	case string:
		return arg
	case []byte:
		return string(arg)
	case bool:
		return map[bool]string{false: "0", true: "1"}[arg]
	}
	return fmt.Sprint(arg)
}

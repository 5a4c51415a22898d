package store

import (
	"cmp"
	"context"
	"crypto/sha1"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/backend/cluster"
	"levee/backend/relay"
	"levee/backend/slot"
	"levee/resp/wire"
)

// keysPerCall bounds the time for which one script keeps Redis busy.
const keysPerCall = 128

//go:embed lua
var lua embed.FS

// A script is Lua that returns an array.
type script struct{ source, sha string }

// newScript joins the named Lua files.
func newScript(names ...string) script {
	var source []byte
	for _, name := range names {
		text, err := lua.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, text...)
	}
	return script{string(source), fmt.Sprintf("%x", sha1.Sum(source))}
}

// A call is one run of a script.
type call struct {
	keys []string
	args []any

	results []any
	err     error
}

// runEach runs a script over n items in one round trip, and returns one result
// per item. A call starts with the common arguments, and add appends an item's.
//
// In a cluster each item is a call of its own. If only some fail, their results
// are nil and the others' come with the error.
func (s *Store) runEach(ctx context.Context, db int, sc script, common []any, n int, add func(*call, int)) ([]any, error) {
	c, perCall := s.Cluster(), keysPerCall
	if c != nil {
		perCall = 1
	}
	var calls []*call
	for i := range n {
		if i%perCall == 0 {
			calls = append(calls, &call{args: append([]any(nil), common...)})
		}
		add(calls[len(calls)-1], i)
	}
	// A call that Redis answered with NOSCRIPT did not run, so it is safe to
	// send again, with the source.
	for waiting, eval := calls, []any{"EVALSHA", sc.sha}; len(waiting) > 0; eval = []any{"EVAL", sc.source} {
		if c != nil {
			s.evalInCluster(ctx, c, eval, waiting)
		} else {
			s.eval(ctx, db, eval, waiting)
		}
		waiting = slices.DeleteFunc(slices.Clone(waiting), func(c *call) bool { return c.err == nil || !strings.HasPrefix(c.err.Error(), "NOSCRIPT") })
	}
	var results []any
	var err error
	for _, one := range calls {
		if err = cmp.Or(err, one.err); one.err == nil {
			results = append(results, one.results...)
		} else if c != nil {
			results = append(results, nil)
		} else {
			return nil, err
		}
	}
	return results, err
}

func (c *call) command(eval []any) []any {
	command := append(slices.Clone(eval), len(c.keys))
	for _, key := range c.keys {
		command = append(command, key)
	}
	return append(command, c.args...)
}

func (s *Store) eval(ctx context.Context, db int, eval []any, calls []*call) {
	pipe := s.client(db).Pipeline()
	replies := make([]*redis.Cmd, len(calls))
	for i, c := range calls {
		replies[i] = pipe.Do(ctx, c.command(eval)...)
	}
	_, failure := pipe.Exec(ctx)
	for i, c := range calls {
		if c.results, c.err = replies[i].Slice(); c.err != nil {
			c.err = describe(cmp.Or(replies[i].Err(), failure, c.err))
		}
	}
}

func (s *Store) evalInCluster(ctx context.Context, c *cluster.Cluster, eval []any, calls []*call) {
	ops := make([]*cluster.Op, len(calls))
	for i, one := range calls {
		var args []string
		for _, arg := range one.command(eval) {
			args = append(args, spell(arg))
		}
		// A key and its side key cannot be used together while their slot moves.
		ops[i] = &cluster.Op{Commands: [][]byte{wire.AppendCommand(nil, args...)}, Slot: slot.Of(one.keys[0]), Hasty: len(one.keys) > 1}
	}
	s.run(ctx, c, relay.Login{Credentials: s.Credentials()}, ops)
	for i, one := range calls {
		if one.err = ops[i].Err; one.err == nil && ops[i].Reply().IsError() {
			one.err = refusal(string(ops[i].Reply().Text()))
		}
		if one.err != nil {
			continue
		}
		for _, element := range ops[i].Reply().All() {
			if element.HasPrefix(":") {
				one.results = append(one.results, int64(element.Int()))
			} else {
				one.results = append(one.results, string(element.Text()))
			}
		}
	}
}

func milliseconds(result any) time.Duration {
	ms := result.(int64)
	return time.Duration(ms) * time.Millisecond
}

// spell writes an argument as go-redis would.
func spell(arg any) string {
	switch arg := arg.(type) {
	case []byte:
		return string(arg)
	case bool:
		return map[bool]string{false: "0", true: "1"}[arg]
	}
	return fmt.Sprint(arg)
}

// A Refusal is an error reply from Redis, such as "READONLY You can't write
// against a read only replica."
type Refusal string

func (r Refusal) Error() string { return string(r) }

// refusal leaves out the place in the script.
func refusal(text string) Refusal {
	text, _, _ = strings.Cut(text, " script: ")
	return Refusal(text)
}

// describe turns an error reply into a Refusal. Any other error means that
// Redis did not answer.
func describe(err error) error {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return refusal(reply.Error())
	}
	return fmt.Errorf("%w: %w", relay.ErrUnreachable, err)
}

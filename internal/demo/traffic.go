package demo

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"levee/backend"
)

const (
	clientCount = 200
	floodReads  = 10_000
	keyPrefix   = "cache:shop:"
	pagePrefix  = "cache:page:"
)

// A scenario is the reads that clients make, shared evenly between them.
type scenario struct {
	title, prefix string
	reads         int
	id            func(read int) int
}

func scenarios() []scenario {
	return []scenario{
		{fmt.Sprintf("Stampede: %d clients miss one key at once", clientCount), keyPrefix, clientCount, func(int) int { return 1 }},
		{fmt.Sprintf("Flood: they ask for %d IDs that do not exist", floodReads), keyPrefix, floodReads, func(read int) int { return shopCount + 1 + read }},
		{"The stampede, on a value that clients compute", pagePrefix, clientCount, func(int) int { return 1 }},
	}
}

// A reader is an application's way to get a shop. It gives redis.Nil for none.
type reader func(ctx context.Context, cache *redis.Conn, id string) error

// getOnly is all that an application does under a rule that Levee fills.
func getOnly(prefix string) reader {
	return func(ctx context.Context, cache *redis.Conn, id string) error { return cache.Get(ctx, prefix+id).Err() }
}

// cacheAside is the usual recipe: GET, on a miss SELECT, then SET.
func (s *source) cacheAside(prefix string) reader {
	return func(ctx context.Context, cache *redis.Conn, id string) error {
		if err := getOnly(prefix)(ctx, cache, id); !errors.Is(err, redis.Nil) {
			return err
		}
		rows, err := s.Load(ctx, backend.Unlimited{}, []backend.ID{{id}})
		if err != nil {
			return err
		}
		if !rows[0].Found {
			return redis.Nil
		}
		return cache.Set(ctx, prefix+id, rows[0].Value, 30*time.Minute).Err()
	}
}

// measure plays the scenario against the server at addr, and returns how many
// statements the database ran meanwhile.
func (s scenario) measure(ctx context.Context, db *database, addr string, read reader) (int64, error) {
	pool := redis.NewClient(&redis.Options{
		Addr:                     addr,
		PoolSize:                 clientCount,
		ReadTimeout:              time.Minute,
		MaxRetries:               -1,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	defer pool.Close()

	// Every client connects first, so that they all start reading together.
	conns := make([]*redis.Conn, clientCount)
	for i := range conns {
		conns[i] = pool.Conn()
		if err := conns[i].Ping(ctx).Err(); err != nil {
			return 0, fmt.Errorf("connect a client: %w", err)
		}
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	before, start := db.statements.Load(), make(chan struct{})
	var clients sync.WaitGroup
	for first, conn := range conns {
		clients.Go(func() {
			<-start
			for i := first; i < s.reads && ctx.Err() == nil; i += clientCount {
				id := s.id(i)
				if err := verify(id, read(ctx, conn, strconv.Itoa(id))); err != nil {
					fail(fmt.Errorf("read shop %d: %w", id, err))
				}
			}
		})
	}
	close(start)
	clients.Wait()
	return db.statements.Load() - before, context.Cause(ctx)
}

// verify makes sure that a low count is never bought with a wrong answer.
func verify(id int, err error) error {
	switch absent := errors.Is(err, redis.Nil); {
	case err != nil && !absent:
		return err
	case absent != (id > shopCount):
		return errors.New("the answer does not match the table")
	default:
		return nil
	}
}

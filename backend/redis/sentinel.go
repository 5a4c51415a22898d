package redis

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
)

// sentinelInterval is the time between questions to the sentinels, and
// sentinelTimeout bounds the wait for them.
const sentinelInterval, sentinelTimeout = 200 * time.Millisecond, 500 * time.Millisecond

// sentinels asks Redis Sentinel for the primary's address.
type sentinels struct {
	master   string
	dialer   *dialer
	clients  []*goredis.SentinelClient
	primary  atomic.Pointer[string]
	password atomic.Pointer[config.Secret]
	// epoch is that of the latest failover that a sentinel has reported.
	epoch   atomic.Int64
	stop    context.CancelFunc
	watcher panics.Group
}

// watchSentinels calls onFailover whenever the primary has changed.
func watchSentinels(cfg config.Sentinel, ofRedis *dialer, onFailover func(), log *slog.Logger) *sentinels {
	s := &sentinels{master: cfg.Master, dialer: ofRedis}
	s.password.Store(&cfg.Password)
	if cfg.TLS.Given() {
		s.dialer = newDialer(&tls.Config{}, cfg.TLS)
	}
	for _, addr := range cfg.Addrs {
		s.clients = append(s.clients, goredis.NewSentinelClient(&goredis.Options{
			Addr: addr, CredentialsProvider: func() (string, string) { return cfg.Username, string(*s.password.Load()) },
			Dialer:   func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dialer.dial(ctx, addr) },
			Protocol: 2, PoolSize: 2, MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true, DisableIdentity: true,
			MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		}))
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.watcher.Keep(ctx, func(ctx context.Context) {
		for ; ctx.Err() == nil; pause.For(ctx, sentinelInterval) {
			if addr, err := s.ask(ctx); err == nil {
				if old := s.primary.Swap(&addr); old != nil && *old != addr {
					log.Warn("Redis has a new primary", "address", addr)
					onFailover()
				}
			}
		}
	})
	return s
}

func (s *sentinels) close() {
	s.stop()
	s.watcher.Wait()
	for _, client := range s.clients {
		_ = client.Close()
	}
}

func (s *sentinels) address(ctx context.Context) (string, error) {
	if addr := s.primary.Load(); addr != nil {
		return *addr, nil
	}
	addr, err := s.ask(ctx)
	if err == nil {
		s.primary.CompareAndSwap(nil, &addr)
	}
	return addr, err
}

// ask believes the sentinel that has seen the latest failover.
func (s *sentinels) ask(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, sentinelTimeout)
	defer cancel()
	addrs, epochs, errs := make([][]string, len(s.clients)), make([]int, len(s.clients)), make([]error, len(s.clients))
	var asking panics.Group
	for i, client := range s.clients {
		asking.Go(func() {
			var master map[string]string
			master, errs[i] = client.Master(ctx, s.master).Result()
			if errs[i] == nil {
				epochs[i], _ = strconv.Atoi(master["config-epoch"])
				addrs[i], errs[i] = client.GetMasterAddrByName(ctx, s.master).Result()
			}
		})
	}
	asking.Wait()
	best := -1
	for i, addr := range addrs {
		if len(addr) == 2 && (best < 0 || epochs[i] > epochs[best]) {
			best = i
		}
	}
	if best < 0 {
		return "", fmt.Errorf("redis.sentinel: ask for %s: %w", s.master, errors.Join(errs...))
	}
	// A lower epoch is believed only if every sentinel answers, as after they have all been reset.
	if int64(epochs[best]) < s.epoch.Load() && errors.Join(errs...) != nil {
		return "", errors.New("redis.sentinel: the sentinels that answer have missed a failover")
	}
	s.epoch.Store(int64(epochs[best]))
	return net.JoinHostPort(addrs[best][0], addrs[best][1]), nil
}

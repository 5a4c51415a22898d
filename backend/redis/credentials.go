package redis

import (
	"context"
	"errors"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"levee/backend/redis/relay"
	"levee/config"
)

// TakeCredentials makes new connections use the certificates in cfg, and its passwords if cfg names the same user. It
// stops at the first credential that Redis refuses. If Redis is unreachable, they are taken untested.
func (s *Server) TakeCredentials(ctx context.Context, cfg config.Redis) error {
	url, err := goredis.ParseURL(string(cfg.URL))
	if err != nil {
		return errors.New("redis.url: not a Redis URL")
	}
	if err := s.takeCertificates(ctx, cfg, url.Addr); err != nil {
		return err
	}
	if own := ownCredentials(url.Username, url.Password); own != s.Credentials() && own.Name() == s.Credentials().Name() {
		for _, pool := range s.Upstream().Primaries() {
			if err := tryLogin(ctx, pool, own); err != nil {
				return fmt.Errorf("redis.url: Redis refuses the new password: %w", err)
			}
		}
		s.own.Store(&own)
	}
	if s.sentinels != nil {
		s.sentinels.password.Store(&cfg.Sentinel.Password)
	}
	return nil
}

func (s *Server) takeCertificates(ctx context.Context, cfg config.Redis, addr string) error {
	if s.sentinels != nil {
		if s.sentinels.dialer != s.dialer && cfg.Sentinel.TLS.Given() {
			if err := s.sentinels.dialer.takeTrust(ctx, cfg.Sentinel.Addrs[0], cfg.Sentinel.TLS); err != nil {
				return fmt.Errorf("redis.sentinel.tls: %w", err)
			}
		}
		addr, _ = s.sentinels.address(ctx)
	}
	if err := s.dialer.takeTrust(ctx, addr, cfg.TLS); err != nil {
		return fmt.Errorf("redis.tls: %w", err)
	}
	return nil
}

func tryLogin(ctx context.Context, pool *relay.Pool, own relay.Credentials) error {
	if !pool.Health().Answers() {
		return nil
	}
	link := pool.Open(relay.Login{Credentials: own})
	defer link.Close()
	if _, err := Ask(ctx, link, "PING"); !relay.IsSilence(err) {
		return err
	}
	return nil
}

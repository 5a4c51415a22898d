package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"levee/config"
)

// Reload takes the passwords, the rules and the certificates from what read returns.
// If it fails, the rules stay as they are. No client is dropped.
func (in *Instance) Reload(read func() (*config.Config, error)) (*config.Config, error) {
	cfg, err := read()
	if err == nil {
		err = in.reload(cfg)
	}
	if err != nil {
		in.failedReloads.Inc()
		in.reloadFailure.Store(&err)
		return nil, err
	}
	in.reloadFailure.Store(nil)
	return cfg, nil
}

func (in *Instance) reload(cfg *config.Config) error {
	if (cfg.TLS == nil) != (in.started.TLS == nil) {
		return errors.New("tls cannot be turned on or off without a restart")
	}
	// New credentials come first, since the tests of the rules may need them.
	if err := in.takeCredentials(cfg); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), in.started.Redis.Timeout)
	defer cancel()
	if err := in.gate.Reload(ctx, cfg.Rules, func() error { return in.guard.Reload(cfg.Rules) }); err != nil {
		return err
	}
	in.certificates.Store(cfg.TLS)
	if fixedSettings(cfg) != fixedSettings(in.started) {
		in.log.Warn("settings other than rules, passwords, certificates and log.level have changed, and need a restart")
	}
	return nil
}

// takeCredentials skips a server whose address or user has changed in cfg, so that no password goes
// to the wrong server. If one server refuses its credentials, the others still get theirs.
func (in *Instance) takeCredentials(cfg *config.Config) error {
	var failures []error
	take := func(step func(context.Context) error) {
		ctx, cancel := context.WithTimeout(context.Background(), in.started.Redis.Timeout)
		defer cancel()
		failures = append(failures, step(ctx))
	}
	if cfg.Redis.Account() == in.started.Redis.Account() {
		take(func(ctx context.Context) error { return in.redis.TakeCredentials(ctx, cfg.Redis) })
	}
	for _, next := range cfg.AllDatabases() {
		isSame := func(old config.Database) bool {
			was, is := old.WithoutPassword(), next.WithoutPassword()
			return was.Name == is.Name && was.DSN == is.DSN && was.FeedDSN == is.FeedDSN
		}
		if slices.ContainsFunc(in.started.AllDatabases(), isSame) {
			take(func(ctx context.Context) error {
				err := in.databases[next.Name].TakeCredentials(ctx, next)
				if err == nil {
					in.guard.NoteLogin(next)
				}
				return next.Reword(err)
			})
		}
	}
	return errors.Join(failures...)
}

// fixedSettings describes all that a reload cannot change.
func fixedSettings(c *config.Config) string {
	text := fmt.Sprintln(c.Listen, c.Admin, c.ShutdownDelay, c.Log.IsJSON, c.ProtectedMode, c.MaxClients, c.Redis.Account(), c.Redis.Timeout, c.Redis.Sentinel.TLS.Given())
	for _, m := range c.AllDatabases() {
		text += fmt.Sprintln(m.Name, string(m.WithoutPassword().DSN), m.MaxConns, m.MaxQPS, m.Timeout, m.Feed, m.TLS.Given(), string(m.WithoutPassword().FeedDSN), m.Publication)
	}
	return text
}

// Package instance wires the parts into one running Levee.
package instance

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/cache"
	"levee/config"
	"levee/guard"
	"levee/internal/admin"
	"levee/internal/preflight"
	"levee/resp"
)

// An Instance is a Levee that is serving.
type Instance struct {
	// Addr is the address for Redis clients, and AdminAddr that of the HTTP port.
	Addr, AdminAddr string

	guard        *guard.Guard
	redis        *redis.Server
	monitor      *redis.Monitor
	databases    backend.Databases
	stopping     <-chan struct{}
	gate         *preflight.Gate
	started      *config.Config
	certificates atomic.Pointer[tls.Config]
	log          *slog.Logger
	// reloadFailure is nil unless the last reload has failed.
	reloadFailure atomic.Pointer[error]
	failedReloads prometheus.Counter
}

// Run serves until ctx has ended, and then for the configuration's ShutdownDelay. It calls
// onListen once clients can connect, and stops if that fails.
func Run(ctx context.Context, cfg *config.Config, databases backend.Databases, version string, log *slog.Logger, onListen func(*Instance) error) (err error) {
	in := &Instance{started: cfg, databases: databases, stopping: ctx.Done(), log: log}
	in.redis, err = redis.Open(cfg.Redis, log)
	if err != nil {
		return err
	}
	defer in.redis.Close()

	in.gate = preflight.NewGate(in.redis, cfg.Rules, log)
	// No rule's worker starts on a Redis that is unfit, or takes a cluster for one
	// server. Watch reports a Redis that is away.
	testing, cancel := context.WithTimeout(ctx, cfg.Redis.Timeout)
	defer cancel()
	if err := in.gate.Redis(testing); errors.Is(err, backend.ErrUnfit) {
		return err
	}
	registry := in.newRegistry(version)
	in.guard, err = guard.Start(cfg, in.gate.Databases(databases), cache.New(in.redis), registry, log)
	if err != nil {
		return err
	}
	defer in.guard.Close()
	in.monitor, err = in.redis.Watch(redis.MonitorOptions{Preflight: in.gate.Redis, Log: log})
	if err != nil {
		return err
	}
	defer in.monitor.Close()
	return in.serve(ctx, registry, version, onListen)
}

func (in *Instance) serve(ctx context.Context, registry *prometheus.Registry, version string, onListen func(*Instance) error) error {
	cfg := in.started
	server := resp.NewServer(resp.Options{
		Redis: in.redis, Monitor: in.monitor, Guard: in.guard, TLS: in.serverTLS(), Protected: cfg.ProtectedMode, MaxClients: cfg.MaxClients,
		Registry: registry, Log: in.log,
	})
	clients, err := listen(ctx, cfg.Listen)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	defer clients.Close()
	operators, err := listen(ctx, cfg.Admin)
	if err != nil {
		return fmt.Errorf("admin: %w", err)
	}
	stopAdmin := admin.Start(operators, admin.Options{Metrics: registry, Guard: in.guard, Version: version, Conditions: in.conditions, WhyNotReady: in.whyNotReady})
	defer stopAdmin()
	in.Addr, in.AdminAddr = clients.Addr().String(), operators.Addr().String()
	in.log.Info("listening", "listen", in.Addr, "admin", in.AdminAddr, "version", version)

	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(cfg.ShutdownDelay, stop) })
	served := make(chan error, 1)
	go func() { served <- server.Serve(serving, clients) }()
	if err = onListen(in); err != nil {
		stop()
	}
	return errors.Join(err, <-served)
}

// serverTLS gives each new client the certificates that were loaded last.
func (in *Instance) serverTLS() *tls.Config {
	if in.started.TLS == nil {
		return nil
	}
	in.certificates.Store(in.started.TLS)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return in.certificates.Load(), nil }}
}

// Ready is closed when /readyz turns 200.
func (in *Instance) Ready() <-chan struct{} { return in.guard.Ready() }

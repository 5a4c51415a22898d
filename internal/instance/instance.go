// Package instance wires the parts into one running Levee.
package instance

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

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
	listener, adminListener net.Listener
	guard                   *guard.Guard
	redis                   *redis.Server
	monitor                 *redis.Monitor
	databases               backend.Databases
	version                 string
	stopping                <-chan struct{}
	gate                    *preflight.Gate
	started                 *config.Config
	certificates            atomic.Pointer[tls.Config]
	log                     *slog.Logger
	// reloadFailure is nil unless the last reload has failed.
	reloadFailure atomic.Pointer[error]
	failedReloads atomic.Int64
	// closers undo the start, in reverse order.
	closers []func()
	done    chan struct{}
	err     error
}

// Start serves until ctx has ended, and then for the configuration's ShutdownDelay.
func Start(ctx context.Context, cfg *config.Config, databases backend.Databases, version string, log *slog.Logger) (*Instance, error) {
	in := &Instance{started: cfg, databases: databases, version: version, stopping: ctx.Done(), log: log, done: make(chan struct{})}
	server, err := in.assemble(ctx, cfg, log)
	if err != nil {
		in.close()
		return nil, err
	}
	log.Info("listening", "listen", in.Addr(), "admin", in.AdminAddr(), "version", version)
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(cfg.ShutdownDelay, stop) })
	go func() {
		defer close(in.done)
		in.err = server.Serve(serving, in.listener)
		in.close()
		log.Info("stopped")
	}()
	return in, nil
}

func (in *Instance) assemble(ctx context.Context, cfg *config.Config, log *slog.Logger) (*resp.Server, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	own, err := redis.Open(cfg.Redis, log)
	if err != nil {
		return nil, err
	}
	in.redis, in.closers = own, append(in.closers, own.Close)

	in.gate = preflight.NewGate(own, cfg.Rules, log)
	gated := backend.Databases{}
	for name, db := range in.databases {
		gated[name] = in.gate.Database(name, db)
	}
	// No rule's worker starts on a Redis that is unfit, or takes a cluster for one
	// server. Watch reports a Redis that is away.
	testing, cancel := context.WithTimeout(ctx, cfg.Redis.Timeout)
	defer cancel()
	if err := in.gate.Redis(testing); errors.Is(err, backend.ErrUnfit) {
		return nil, err
	}
	in.guard, err = guard.Start(cfg, gated, cache.New(own), registry, log)
	if err != nil {
		return nil, err
	}
	in.closers = append(in.closers, in.guard.Close)

	monitor, err := own.Watch(redis.MonitorOptions{Preflight: in.gate.Redis, Log: log})
	if err != nil {
		return nil, err
	}
	in.monitor, in.closers = monitor, append(in.closers, monitor.Close)
	in.registerMetrics(registry)
	server := resp.NewServer(resp.Options{
		Redis: own, Monitor: monitor, Guard: in.guard, TLS: in.serverTLS(), Protected: cfg.ProtectedMode, MaxClients: cfg.MaxClients,
		Registry: registry, Log: log,
	})
	in.listener, err = in.listen(ctx, "listen", cfg.Listen)
	if err != nil {
		return nil, err
	}
	in.adminListener, err = in.listen(ctx, "admin", cfg.Admin)
	if err != nil {
		return nil, err
	}
	web := admin.NewServer(admin.Options{Metrics: registry, Guard: in.guard, Version: in.version, Conditions: in.conditions, WhyNotReady: in.whyNotReady})
	go web.Serve(in.adminListener)
	in.closers = append(in.closers, web.Close)
	return server, nil
}

// serverTLS gives each new client the certificates that were loaded last.
func (in *Instance) serverTLS() *tls.Config {
	if in.started.TLS == nil {
		return nil
	}
	in.certificates.Store(in.started.TLS)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return in.certificates.Load(), nil }}
}

func (in *Instance) close() {
	for _, closer := range slices.Backward(in.closers) {
		closer()
	}
}

// Addr returns the address for Redis clients.
func (in *Instance) Addr() string { return in.listener.Addr().String() }

// AdminAddr returns the address of the HTTP port.
func (in *Instance) AdminAddr() string { return in.adminListener.Addr().String() }

// Ready is closed when /readyz turns 200.
func (in *Instance) Ready() <-chan struct{} { return in.guard.Ready() }

// Wait returns once the instance has stopped.
func (in *Instance) Wait() error {
	<-in.done
	return in.err
}

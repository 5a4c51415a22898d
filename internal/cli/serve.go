package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/internal/databases"
	"levee/internal/instance"
)

type serveCommand struct {
	Config string `required:"" placeholder:"FILE" help:"The configuration file."`
}

func (c *serveCommand) Run(ctx context.Context, v version) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	cfg, err := config.Load(c.Config)
	if err != nil {
		return err
	}
	spareCoreForRedis(cfg.Redis)
	// This ballast is never touched, so it takes no memory, but it keeps a small heap from
	// being collected many times a second. With many rules the heap is large enough without it.
	defer runtime.KeepAlive(make([]byte, max(0, 16<<20-len(cfg.Rules)<<16)))
	level := new(slog.LevelVar)
	level.Set(cfg.Log.Level)
	log := newLogger(cfg.Log, level)
	slog.SetDefault(log)
	servers := backend.Databases{}
	for _, settings := range cfg.AllDatabases() {
		db, err := databases.Open(settings, settings.Logger(log))
		if err != nil {
			return settings.Reword(err)
		}
		defer db.Close()
		servers[settings.Name] = db
	}
	err = instance.Run(ctx, cfg, servers, string(v), log, func(running *instance.Instance) error {
		_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // systemd reports it if this does not arrive
		go func() {
			for range hangups {
				panics.Contain(func() { c.reload(running, log, level) })
			}
		}()
		return nil
	})
	if err == nil {
		log.Info("stopped")
	}
	return err
}

func newLogger(settings config.Log, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if settings.IsJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

func (c *serveCommand) reload(running *instance.Instance, log *slog.Logger, level *slog.LevelVar) {
	cfg, err := running.Reload(func() (*config.Config, error) { return config.Load(c.Config) })
	if err != nil {
		log.Error("the configuration stays as it was", "error", err.Error())
		return
	}
	level.Set(cfg.Log.Level)
	log.Info("reloaded", "rules", len(cfg.Rules))
}

// spareCoreForRedis leaves one core to a Redis on this machine. Go's idle
// threads would spin on it, and delay the replies that they wait for.
func spareCoreForRedis(redis config.Redis) {
	if cores := runtime.GOMAXPROCS(0); redis.IsLocal() && cores > 1 && cores == runtime.NumCPU() && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(cores - 1)
	}
}

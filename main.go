// Levee is a Redis-compatible front server that reads through to MySQL.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"

	"levee/backend"
	"levee/backend/mysql"
	"levee/config"
	"levee/internal/demo"
	"levee/internal/instance"
)

// version is set when a release is built.
var version = "dev"

type commandLine struct {
	Serve   serveCommand     `cmd:"" help:"Relay clients to Redis, and read guarded keys through to MySQL."`
	Demo    demoCommand      `cmd:"" help:"Show Levee at work on an embedded Redis and database."`
	Init    initCommand      `cmd:"" help:"Print a configuration for a table."`
	Check   checkCommand     `cmd:"" help:"Test a configuration against Redis and MySQL."`
	Version kong.VersionFlag `help:"Print the version."`
}

type serveCommand struct {
	Config string `required:"" placeholder:"FILE" help:"The configuration file."`
}

func (c *serveCommand) Run(ctx context.Context) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	cfg, err := config.Load(c.Config)
	if err != nil {
		return err
	}
	spareCoreForRedis(cfg.Redis)
	// Untouched, this takes no memory, but it keeps a small heap from being
	// collected many times a second.
	defer runtime.KeepAlive(make([]byte, 16<<20))
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	var db backend.Database
	if cfg.MySQL.DSN != "" {
		opened, err := mysql.Open(cfg.MySQL, log)
		if err != nil {
			return err
		}
		defer opened.Close()
		db = opened
	}
	running, err := instance.Start(ctx, cfg, db, log)
	if err != nil {
		return err
	}
	go func() {
		for range hangups {
			cfg, err := config.Load(c.Config)
			if err == nil {
				err = running.Reload(cfg)
			}
			if err != nil {
				log.Error("the configuration stays as it was", "error", err.Error())
			} else {
				log.Info("reloaded", "rules", len(cfg.Rules))
			}
		}
	}()
	return running.Wait()
}

// spareCoreForRedis leaves one core to a Redis on this machine. Go's idle
// threads would spin on it, and delay the replies that they wait for.
func spareCoreForRedis(redis config.Redis) {
	if cores := runtime.GOMAXPROCS(0); redis.IsLocal() && cores > 1 && cores == runtime.NumCPU() && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(cores - 1)
	}
}

type demoCommand struct {
	Listen string `default:"127.0.0.1:6380" placeholder:"ADDR" help:"Where Redis clients connect (${default})."`
	Admin  string `default:"127.0.0.1:9380" placeholder:"ADDR" help:"Where the admin port listens (${default})."`
}

func (c *demoCommand) Run(ctx context.Context) error {
	return demo.Run(ctx, c.Listen, c.Admin, os.Stdout)
}

func main() {
	// Levee logs each of go-redis's failures itself, once.
	logging.Disable()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process without draining.
	context.AfterFunc(ctx, stop)

	err := kong.Parse(&commandLine{},
		kong.Name("levee"),
		kong.Description("A Redis-compatible front server that reads through to MySQL."),
		kong.Vars{"version": "levee " + version},
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.UsageOnError(),
	).Run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "levee:", err)
		os.Exit(1)
	}
}

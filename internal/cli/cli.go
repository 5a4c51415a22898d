// Package cli is Levee's command line. It owns what belongs to the process: the
// arguments, the signals, the standard streams and the runtime's settings.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
)

type commandLine struct {
	Serve   serveCommand     `cmd:"" help:"Relay clients to Redis, and read guarded keys through to the database."`
	Demo    demoCommand      `cmd:"" help:"Show Levee at work on an embedded Redis and database."`
	Init    initCommand      `cmd:"" help:"Write rules that match what an application has cached."`
	Check   checkCommand     `cmd:"" help:"Test a configuration against Redis and the database."`
	Version kong.VersionFlag `help:"Print the version."`
}

// A version is the program's version, as a type by which kong passes it to a command.
type version string

// versionOf prefers the version that the release build has set to the module's version.
func versionOf(given string) version {
	if info, ok := debug.ReadBuildInfo(); ok && given == "" {
		return version(info.Main.Version)
	}
	return version(given)
}

// Main runs the command that the process's arguments name, and returns its exit status.
func Main(givenVersion string) int {
	v := versionOf(givenVersion)
	// Levee logs each of go-redis's failures itself, once.
	logging.Disable()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process without draining.
	context.AfterFunc(ctx, stop)

	err := kong.Parse(&commandLine{},
		kong.Name("levee"),
		kong.Description("A Redis-compatible front server that reads through to MySQL or PostgreSQL."),
		kong.Vars{"version": "levee " + string(v)},
		kong.Bind(v),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.UsageOnError(),
	).Run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "levee:", err)
		return 1
	}
	return 0
}

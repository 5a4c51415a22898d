package cli

import (
	"context"
	"os"

	"levee/config"
	"levee/internal/adopt"
)

type initCommand struct {
	Table string `placeholder:"TABLE" help:"The table that has a row for each key. Without it and --key, rules are discovered."`
	Key   string `placeholder:"PATTERN" help:"The keys, with column names in braces: cache:shop:{id}."`
	DB    int    `placeholder:"N" help:"The Redis database that holds the keys (0)."`

	Config   string `group:"To add to a file" placeholder:"FILE" help:"The configuration, which names the servers."`
	Database string `group:"To add to a file" placeholder:"NAME" help:"One under its databases, in place of that under mysql."`

	DSN      string        `group:"To print a new file" placeholder:"DSN" help:"The database, as user:password@tcp(host:3306)/database."`
	Redis    string        `group:"To print a new file" placeholder:"URL" help:"The application's Redis (redis://127.0.0.1:6379)."`
	Listen   string        `group:"To print a new file" placeholder:"ADDR" help:"Where Redis clients will connect (127.0.0.1:6380)."`
	Admin    string        `group:"To print a new file" placeholder:"ADDR" help:"Where the admin port will listen (127.0.0.1:9380)."`
	Sentinel sentinelFlags `group:"Sentinel" embed:"" prefix:"sentinel-"`

	RedisTLS    tlsFlags `group:"TLS" embed:"" prefix:"redis-"`
	SentinelTLS tlsFlags `group:"TLS" embed:"" prefix:"sentinel-"`
	MySQLTLS    tlsFlags `group:"TLS" embed:"" prefix:"mysql-"`
}

type sentinelFlags struct {
	Master   string `placeholder:"NAME" help:"The primary's name."`
	Addrs    string `placeholder:"ADDR,..." help:"The sentinels."`
	Username string `placeholder:"USER" help:"The sentinels' own user."`
	Password string `placeholder:"PASSWORD" help:"The sentinels' own password."`
}

type tlsFlags struct {
	CA   string `placeholder:"FILE" help:"The authorities that verify this server."`
	Cert string `placeholder:"FILE" help:"Levee's certificate for it."`
	Key  string `placeholder:"FILE" help:"That certificate's key."`
}

func (c *initCommand) Run(ctx context.Context) error {
	servers := adopt.Servers{
		Listen: c.Listen, Admin: c.Admin, Redis: c.Redis, DSN: c.DSN, Sentinel: adopt.Sentinel(c.Sentinel),
		RedisTLS: adopt.TLSFiles(c.RedisTLS), SentinelTLS: adopt.TLSFiles(c.SentinelTLS), MySQLTLS: adopt.TLSFiles(c.MySQLTLS),
	}
	return adopt.Init(ctx, adopt.Request{Servers: servers, Config: c.Config, Database: c.Database, Table: c.Table, Key: c.Key, DB: c.DB}, os.Stdout)
}

type checkCommand struct {
	Config string `required:"" placeholder:"FILE" help:"The configuration file."`
}

func (c *checkCommand) Run(ctx context.Context) error {
	cfg, err := config.Load(c.Config)
	if err != nil {
		return err
	}
	return adopt.Check(ctx, cfg, os.Stdout)
}

package cli

import (
	"context"
	"os"

	"levee/config"
	"levee/internal/adopt"
)

type initCommand struct {
	Redis  string `default:"redis://127.0.0.1:6379" placeholder:"URL" help:"The application's Redis (${default})."`
	DSN    string `required:"" placeholder:"DSN" help:"The database, as user:password@tcp(host:3306)/database."`
	Table  string `required:"" placeholder:"TABLE" help:"The table that has a row for each key."`
	Key    string `required:"" placeholder:"PATTERN" help:"The keys, with column names in braces: cache:shop:{id}."`
	DB     int    `placeholder:"N" help:"The Redis database that holds the keys (0)."`
	Listen string `default:"127.0.0.1:6380" placeholder:"ADDR" help:"Where Redis clients will connect (${default})."`
	Admin  string `default:"127.0.0.1:9380" placeholder:"ADDR" help:"Where the admin port will listen (${default})."`
}

func (c *initCommand) Run(ctx context.Context) error {
	return adopt.Init(ctx, adopt.Request(*c), os.Stdout)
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

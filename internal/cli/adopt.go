package cli

import (
	"context"
	"os"

	"levee/config"
	"levee/internal/adopt"
)

type initCommand adopt.Request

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

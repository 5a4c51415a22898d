package cli

import (
	"context"
	"os"

	"levee/internal/demo"
)

type demoCommand struct {
	Listen string `default:"127.0.0.1:6380" placeholder:"ADDR" help:"Where Redis clients connect (${default})."`
	Admin  string `default:"127.0.0.1:9380" placeholder:"ADDR" help:"Where the admin port listens (${default})."`
}

func (c *demoCommand) Run(ctx context.Context) error {
	return demo.Run(ctx, c.Listen, c.Admin, os.Stdout)
}

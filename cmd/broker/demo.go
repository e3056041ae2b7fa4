package main

import (
	"context"
	"io"

	"github.com/fieldcast/fieldcast/internal/demo"
)

type demoCommand struct {
	Stay bool `env:"-" help:"Keep running with live traffic, and print the console's address."`
}

func (*demoCommand) Help() string {
	return `Examples:

	broker demo
	broker demo --stay`
}

func (c *demoCommand) Run(ctx context.Context, stdout io.Writer) error {
	return demo.Run(ctx, stdout, c.Stay)
}

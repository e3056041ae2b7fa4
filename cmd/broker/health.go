package main

import (
	"context"
	"fmt"
	"io"

	"github.com/alecthomas/kong"

	"github.com/fieldcast/fieldcast/internal/daemon"
)

type healthCommand struct {
	Config configFile `placeholder:"FILE" help:"The broker's config file."`
	HTTP   string     `placeholder:"HOST:PORT" default:"${http}" help:"The broker's HTTP address. Default: ${default}."`
	Certs  string     `placeholder:"DIR" help:"Any bundle of its cluster, if it has certificates."`
}

func (*healthCommand) Help() string {
	return `It reads the same environment variables and config file as serve, so in a broker's container it needs no flags.

Examples:

	broker health
	broker health --http hq1.example:7480 --certs watch`
}

func (*healthCommand) BeforeResolve(ctx *kong.Context) error { return addConfigFileResolver(ctx) }

func (c *healthCommand) Run(ctx context.Context, stdout io.Writer) error {
	if err := daemon.CheckHealth(ctx, c.HTTP, c.Certs); err != nil {
		return err
	}
	_, err := fmt.Fprintln(stdout, "ok")
	return err
}

package main

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/cli"
)

type explainCommand struct {
	Pairs []string `arg:"" optional:"" name:"name=value" help:"The attributes of an event to evaluate."`
	filterFlags

	Type string `help:"Apply the broker's catalog entry for this event type. Without this flag, no broker is needed."`
	JSON bool   `help:"Print a JSON object."`
}

func (*explainCommand) Help() string {
	return `Examples:

	client explain --where 'mag >= 6 ~1.5 and depth < 70 ~30'
	client explain --where 'mag >= 6 ~1.5 and depth < 70 ~30' mag=5.6 depth=10
	client explain --type track.air --where 'altitude <= 3000 ~' altitude=3200`
}

func (c *explainCommand) Run(ctx context.Context, env *cli.Env) error {
	explain := cli.Explain{Filter: c.Where, XMLPath: c.XML, Threshold: c.getThreshold(), Type: c.Type, Pairs: c.Pairs, JSON: c.JSON}
	return explain.Run(ctx, env)
}

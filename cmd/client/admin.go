package main

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/cli"
)

type jsonFlag struct {
	JSON bool `help:"Print one JSON object per line."`
}

type typesCommand struct {
	Pattern string `arg:"" optional:"" help:"List only the types that match this pattern."`
	jsonFlag
}

func (c *typesCommand) Run(ctx context.Context, env *cli.Env) error {
	return cli.PrintTypes(ctx, env, c.Pattern, c.JSON)
}

type membersCommand struct{ jsonFlag }

func (c *membersCommand) Run(ctx context.Context, env *cli.Env) error {
	return cli.PrintMembers(ctx, env, c.JSON)
}

type statsCommand struct{ jsonFlag }

func (c *statsCommand) Run(ctx context.Context, env *cli.Env) error {
	return cli.PrintStats(ctx, env, c.JSON)
}

type subscriptionsCommand struct {
	List   listSubscriptionsCommand  `cmd:"" default:"withargs" help:"List the subscriptions at a broker, with their backlogs."`
	Delete deleteSubscriptionCommand `cmd:"" help:"Delete a durable subscription and its backlog."`
}

type listSubscriptionsCommand struct{ jsonFlag }

func (c *listSubscriptionsCommand) Run(ctx context.Context, env *cli.Env) error {
	return cli.PrintSubscriptions(ctx, env, c.JSON)
}

type deleteSubscriptionCommand struct {
	Name string `arg:"" help:"The name of the durable subscription."`
}

func (c *deleteSubscriptionCommand) Run(ctx context.Context, env *cli.Env) error {
	return cli.DeleteDurable(ctx, env, c.Name)
}

type forgetCommand struct {
	Name string `arg:"" help:"The broker's name, as 'members' shows it."`
}

func (c *forgetCommand) Run(ctx context.Context, env *cli.Env) error {
	return cli.ForgetBroker(ctx, env, c.Name)
}

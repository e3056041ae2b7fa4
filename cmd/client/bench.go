package main

import (
	"context"
	"time"

	"github.com/fieldcast/fieldcast/internal/cli"
)

type benchCommand struct {
	Type        string        `help:"The event type to publish." default:"bench.load"`
	At          []string      `help:"Assign the subscribers to these brokers round-robin (default: the publisher's broker)." placeholder:"HOST:PORT"`
	Subscribers int           `help:"The number of subscribers, each with its own connection (default: one at each --at)." placeholder:"N"`
	Duration    time.Duration `help:"The duration of each of the two phases." default:"3s"`
	Rate        int           `help:"Events per second while latency is measured." default:"1000"`
	Payload     int           `help:"Bytes of payload, in addition to eight attributes." default:"0"`
	JSON        bool          `help:"Print a JSON object."`
}

func (*benchCommand) Help() string {
	return `Publishes as fast as the subscribers can receive, then at a constant rate, and counts every delivery. The events are real: they load the links and reach every subscriber to the type.

Examples:

	client bench
	client --server hq:7420 bench --at ridge:7420,harbour:7420 --subscribers 8`
}

func (c *benchCommand) Run(ctx context.Context, env *cli.Env) error {
	bench := cli.Bench{
		Type: c.Type, SubscriberServers: c.At, SubscriberCount: c.Subscribers,
		PhaseDuration: c.Duration, LatencyRate: c.Rate, PayloadBytes: c.Payload, JSON: c.JSON,
	}
	return bench.Run(ctx, env)
}

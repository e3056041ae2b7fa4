package demo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// runScript subscribes scriptSubscribers, publishes each step of the script and prints the results to w.
func (c *cluster) runScript(ctx context.Context, w io.Writer) error {
	_, _ = fmt.Fprintf(w, "%d brokers are running on loopback. All reports are fictional.\n\nSubscribers:\n", len(brokerSpecs))
	subscriptions := make([]*client.Subscription, len(scriptSubscribers))
	var group errgroup.Group
	for i, s := range scriptSubscribers {
		group.Go(func() (err error) {
			subscriptions[i], err = c.clients[s.broker].Subscribe(ctx, s.query)
			return err
		})
		_, _ = fmt.Fprintf(w, "  %-11s at %-6s  %s  %s\n", s.name, s.broker, s.query.Pattern, cmp.Or(s.query.Filter, "(no filter)"))
	}
	if err := group.Wait(); err != nil {
		return err
	}
	steps := buildScript()
	for _, step := range steps {
		if err := c.runStep(ctx, w, step, subscriptions); err != nil {
			return err
		}
	}
	return c.printTotals(ctx, w, len(steps))
}

// runStep publishes the event of step and prints its deliveries. subscriptions[i]
// belongs to scriptSubscribers[i]. The Explain RPC determines which subscribers to
// wait for, and why the event does not match the others.
func (c *cluster) runStep(ctx context.Context, w io.Writer, step scriptStep, subscriptions []*client.Subscription) error {
	_, _ = fmt.Fprintf(w, "\n%s publishes %s: %s\n", step.broker, step.event.Type(), step.description)
	if err := c.clients[step.broker].Publish(ctx, step.event); err != nil {
		return err
	}
	delivered := false
	for i, s := range scriptSubscribers {
		if !s.matchesType(step.event.Type()) {
			continue
		}
		explanation, err := c.clients[s.broker].API().Explain(ctx, &pb.ExplainRequest{
			Pattern: s.query.Pattern, Filter: s.query.Filter, Threshold: s.query.Threshold, Event: plain.FromEvent(&step.event),
		})
		if err != nil {
			return err
		}
		if !explanation.GetMatched() {
			_, _ = fmt.Fprintf(w, "  %-11s not sent    %s\n", s.name, explanation.GetReason())
			continue
		}
		delivery, err := receiveEvent(subscriptions[i])
		if err != nil {
			return fmt.Errorf("%s did not receive %s: %w", s.name, step.description, err)
		}
		path := slices.Concat([]string{delivery.Origin}, delivery.Via, []string{s.broker})
		_, _ = fmt.Fprintf(w, "  %-11s score %.2f  %s\n", s.name, delivery.Score, strings.Join(path, " -> "))
		delivered = true
	}
	if !delivered {
		_, _ = fmt.Fprintln(w, "  No subscription matches, so it crosses no link.")
	}
	return nil
}

// receiveEvent returns the next event of subscription. A gap is an error, and other notices are skipped.
func receiveEvent(subscription *client.Subscription) (*client.Delivery, error) {
	for delivery, err := range subscription.All() {
		switch {
		case err != nil:
			return nil, err
		case delivery.Kind == client.KindGap:
			return nil, fmt.Errorf("events were lost: %s", delivery.Gap.GetReason())
		case delivery.Kind == client.KindEvent:
			return delivery.Clone(), nil
		}
	}
	return nil, client.ErrClosed
}

// printTotals compares the copies sent between brokers with what a broadcast of eventCount events would send.
func (c *cluster) printTotals(ctx context.Context, w io.Writer, eventCount int) error {
	var copyCount, relayedCount uint64
	for _, brokerClient := range c.clients {
		stats, err := brokerClient.API().Stats(ctx, &pb.StatsRequest{})
		if err != nil {
			return err
		}
		copyCount += stats.GetCopiesSent()
		relayedCount += stats.GetRelayed()
	}
	_, err := fmt.Fprintf(w, "\n%d reports took %d copies between brokers, %d of them relayed. Broadcasting every report would take %d.\n",
		eventCount, copyCount, relayedCount, eventCount*(len(brokerSpecs)-1))
	return err
}

package demo

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fieldcast/fieldcast/client"
)

const (
	// consoleBroker serves the console whose URL live mode prints.
	consoleBroker = "hq-2"
	// radioToggleInterval is how long the radio link stays up, and then how long it stays down.
	radioToggleInterval = 25 * time.Second
	// tickInterval is the time unit of trafficSource.periodTicks.
	tickInterval = 500 * time.Millisecond
)

// consoleQuery is the subscription with which the console opens.
var consoleQuery = url.Values{
	"filter":    {"within(54.55, 10.7, 25km) ~60km weight 3 and altitude <= 3000 ~9000 weight 1 or severity >= 4 ~4"},
	"threshold": {"0.4"},
}

// runLiveTraffic runs liveSubscribers and trafficSources until ctx is done. Each
// value from radioToggles disconnects or reconnects the radio link.
func (c *cluster) runLiveTraffic(ctx context.Context, w io.Writer, network *simulatedNetwork, radioToggles <-chan time.Time) error {
	isRadioUp := true
	network.configureLinks(isRadioUp)
	defer network.configureLinks(true) // so that the brokers' shutdown notices reach their peers
	group, groupCtx := errgroup.WithContext(ctx)
	for _, s := range liveSubscribers {
		group.Go(func() error { return subscribeAndDiscard(groupCtx, c.clients[s.broker], s.query) })
	}
	for _, source := range trafficSources {
		group.Go(func() error { return source.publishPeriodically(groupCtx, c.clients[source.broker]) })
	}
	_, _ = fmt.Fprintf(w, "\nSynthetic traffic is running, and the radio link to %s goes down and up periodically. Open the console:\n\n  %s/#%s\n\n",
		radioBroker, c.daemons[consoleBroker].URL(), consoleQuery.Encode())
	for groupCtx.Err() == nil {
		select {
		case now := <-radioToggles:
			isRadioUp = !isRadioUp
			network.configureLinks(isRadioUp)
			linkStatus := "is down; events are queued at both ends"
			if isRadioUp {
				linkStatus = "is up; the queued events are being delivered"
			}
			_, _ = fmt.Fprintf(w, "%s  The link to %s %s.\n", now.Format(time.TimeOnly), radioBroker, linkStatus)
		case <-groupCtx.Done():
		}
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func subscribeAndDiscard(ctx context.Context, c *client.Client, query client.Query) error {
	subscription, err := c.Subscribe(ctx, query)
	if err != nil {
		return err
	}
	for _, err := range subscription.All() {
		if err != nil {
			return err
		}
	}
	return nil
}

func (s trafficSource) publishPeriodically(ctx context.Context, c *client.Client) error {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		if tick%s.periodTicks == 0 {
			if err := c.Publish(ctx, s.generateEvents(float64(tick)*tickInterval.Seconds())...); err != nil {
				return err
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

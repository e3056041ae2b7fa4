// Package demo implements `broker demo`. It runs a cluster of brokers in one
// process, publishes a script of events through the public API, and prints which
// subscribers receive each event and by which path.
//
// In live mode (--stay) it then publishes synthetic traffic continuously, over
// simulated links of which one, a radio link, fails periodically. A site is a
// group of brokers on one local network. All events are fictional.
package demo

import (
	"context"
	"errors"
	"io"
	"time"
)

// scriptTimeout leaves time to stop the cluster within the 15 s that the demo may take in total.
const scriptTimeout = 12 * time.Second

// Run starts a cluster, runs the script and prints the deliveries to w. If live
// is true, it then publishes synthetic traffic until ctx is done.
func Run(ctx context.Context, w io.Writer, live bool) (err error) {
	scriptCtx, cancel := context.WithTimeout(ctx, scriptTimeout)
	defer cancel()
	var network simulatedNetwork
	defer network.Close()
	c, err := startCluster(scriptCtx, network.configureRouting)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	if err := c.runScript(scriptCtx, w); err != nil || !live {
		return err
	}
	cancel()
	c.printAddresses(w)
	radioTicker := time.NewTicker(radioToggleInterval)
	defer radioTicker.Stop()
	return c.runLiveTraffic(ctx, w, &network, radioTicker.C)
}

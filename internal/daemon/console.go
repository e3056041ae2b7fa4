package daemon

import (
	"context"
	"net/http"

	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/internal/catalog"
	"github.com/fieldcast/fieldcast/internal/gateway/console"
)

func (d *Daemon) startConsole(context.Context) (err error) {
	var options console.Options
	if options.Overlay, err = console.ReadOverlay(d.config.Overlays...); err != nil {
		return err
	}
	if config := &d.config.Broker; len(config.Catalog) > 0 {
		if options.Catalog, err = catalog.Parse(config.CatalogName, config.Catalog); err != nil {
			return err
		}
	}
	// The console calls the broker with the rights of the HTTP client.
	connectToBroker := func(r *http.Request) (*grpc.ClientConn, error) { return d.broker.Connect(mustGetIdentity(r)) }
	d.console = console.New(connectToBroker, options)
	d.addCloser(d.console.Close)
	return nil
}

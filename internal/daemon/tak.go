package daemon

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/gateway/tak"
)

func (d *Daemon) startTAKGateway(context.Context) error {
	if d.config.CoT == "" {
		return nil
	}
	listener, err := d.listenTCP("--cot", d.config.CoT)
	if err != nil {
		return err
	}
	config := d.config.Gateway
	config.Logger, config.Latest = d.logger, d.config.Broker.Radio
	gateway, err := tak.Start(d.broker, listener, config)
	if err != nil {
		return err
	}
	d.addCloser(gateway.Close)
	d.cotAddr = gateway.Addr()
	d.logger.Info("serving TAK clients", "cot", gateway.Addr(), "tls", d.broker.Auth() != nil)
	return nil
}

// CoTAddr returns the listen address of the TAK gateway, or "" if it is disabled.
func (d *Daemon) CoTAddr() string { return d.cotAddr }

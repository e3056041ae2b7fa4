// Package daemon implements the serve, health and certs subcommands of the broker
// command. A daemon is a broker together with its telemetry, its TAK gateway and
// its HTTP server, which serves the console, /healthz, /metrics and /crl.
//
// A bundle is the certificate directory of one broker or client, and a CRL is a
// certificate revocation list. TAK (Team Awareness Kit) is a family of mapping
// applications, whose protocol is Cursor on Target (CoT).
//
// Invariant: a daemon listens on a non-loopback address only if the broker has
// certificates or its Insecure option is set.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/gateway/console"
	"github.com/fieldcast/fieldcast/internal/gateway/tak"
	"github.com/fieldcast/fieldcast/internal/telemetry"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// DefaultHTTPAddr is the default of [Config.HTTP].
const DefaultHTTPAddr = "127.0.0.1:7480"

// telemetryFlushTimeout bounds the final export, so that an unreachable collector cannot block shutdown.
const telemetryFlushTimeout = 2 * time.Second

// Config configures a [Daemon].
type Config struct {
	Broker broker.Config
	// CatalogFile, if set, is read into Broker.Catalog.
	CatalogFile string
	// HTTP is the listen address of the HTTP server.
	HTTP string
	// HTTPHosts are additional Host header values that the HTTP server accepts when the broker has no certificates.
	HTTPHosts []string
	// Overlays are the paths of GeoJSON files to draw on the console's map.
	Overlays []string
	// CoT is the listen address of the TAK gateway. Empty disables the gateway.
	CoT string
	// Gateway configures the TAK gateway.
	Gateway tak.Config
}

// Daemon is a running broker with its telemetry, TAK gateway and HTTP server.
type Daemon struct {
	config      Config
	logger      *slog.Logger
	broker      *broker.Broker
	localClient pb.FieldcastClient // in-process, with all rights
	console     *console.Console
	httpAddr    string
	cotAddr     string
	closers     []func() error
}

// Start starts every component that config describes. If one fails, it stops those already started.
func Start(ctx context.Context, config Config) (*Daemon, error) {
	d := &Daemon{config: config, logger: cmp.Or(config.Broker.Logger, slog.Default())}
	// Close stops the components in the reverse of this order.
	for _, startComponent := range []func(context.Context) error{
		d.startTelemetry,
		d.startBroker,
		d.startTAKGateway,
		d.startConsole,
		d.startHTTPServer,
	} {
		if err := startComponent(ctx); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

// Serve runs a daemon until ctx is done or the broker fails. It reloads the
// broker's bundle each time it receives from reloadSignals.
func Serve(ctx context.Context, config Config, reloadSignals <-chan os.Signal) error {
	d, err := Start(ctx, config)
	if err != nil {
		return err
	}
	d.logger.Info("serving", "name", d.broker.Name(), "listen", d.broker.Addr(), "gossip", d.broker.GossipAddr(), "http", d.URL())
	if config.Broker.Insecure && config.Broker.Certs == "" {
		d.logger.Warn("running with --insecure: anyone who can connect to these ports can read and publish every event")
	}
	for {
		select {
		case <-reloadSignals:
			d.reloadCertificates()
		case <-d.broker.Done():
			brokerErr := d.broker.Err()
			return cmp.Or(brokerErr, d.Close())
		case <-ctx.Done():
			return d.Close()
		}
	}
}

func (d *Daemon) reloadCertificates() {
	if d.config.Broker.Certs == "" {
		d.logger.Info("nothing to reload, because --certs is not set")
	} else if err := d.broker.Reload(); err != nil {
		d.logger.Error("reload failed; the previous certificates and rights stay in effect", "error", err)
	} else {
		d.logger.Info("reloaded the certificate directory")
	}
}

// Broker returns the daemon's broker.
func (d *Daemon) Broker() *broker.Broker { return d.broker }

// Close stops the daemon. The broker writes its queued events to disk.
func (d *Daemon) Close() (err error) {
	for _, closeComponent := range slices.Backward(d.closers) {
		err = errors.Join(err, closeComponent())
	}
	d.closers = nil
	return err
}

// addCloser registers a function for Close, which calls them in reverse order.
func (d *Daemon) addCloser(closer func() error) { d.closers = append(d.closers, closer) }

// listenTCP listens on address, the value of the flag flagName. It rejects a
// non-loopback address unless the broker has certificates or is insecure.
func (d *Daemon) listenTCP(flagName, address string) (*net.TCPListener, error) {
	tcpAddr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s must be HOST:PORT: %w", flagName, err)
	}
	if config := &d.config.Broker; config.Certs == "" && !config.Insecure && !tcpAddr.IP.IsLoopback() {
		return nil, fmt.Errorf("%s %s is not a loopback address; pass --certs, or --insecure on a network that you trust", flagName, address)
	}
	listener, err := net.ListenTCP("tcp", tcpAddr)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flagName)
	}
	return listener, nil
}

// startTelemetry also sets the broker's default name, which telemetry is the first to need.
func (d *Daemon) startTelemetry(ctx context.Context) (err error) {
	config := &d.config.Broker
	if config.Name == "" {
		if config.Name, err = resolveDefaultName(config.Certs); err != nil {
			return err
		}
	}
	if config.Telemetry, err = telemetry.New(ctx, config.Name, config.Version); err != nil {
		return err
	}
	d.addCloser(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), telemetryFlushTimeout)
		defer cancel()
		if err := config.Telemetry.Close(ctx); err != nil {
			d.logger.Warn("cannot export the final metrics or spans", "error", err)
		}
		return nil
	})
	return nil
}

// resolveDefaultName returns the common name of the certificate in bundleDir, or the host name if bundleDir is empty.
func resolveDefaultName(bundleDir string) (string, error) {
	if bundleDir == "" {
		return os.Hostname()
	}
	credentials, err := pki.LoadCredentials(bundleDir)
	if err != nil {
		return "", err
	}
	return credentials.Certificate.Leaf.Subject.CommonName, nil
}

func (d *Daemon) startBroker(context.Context) (err error) {
	config := &d.config.Broker
	if path := d.config.CatalogFile; path != "" {
		config.CatalogName = path
		if config.Catalog, err = os.ReadFile(path); err != nil {
			return fmt.Errorf("reading the catalog: %w", err)
		}
	}
	if d.broker, err = broker.Start(*config); err != nil {
		return err
	}
	d.addCloser(func() error {
		config.Telemetry.FreezeStats()
		return d.broker.Close()
	})
	conn, err := d.broker.Connect(nil)
	if err != nil {
		return err
	}
	d.localClient = pb.NewFieldcastClient(conn)
	d.addCloser(func() error {
		_ = conn.Close() // a failed broker may already have closed it
		return nil
	})
	return nil
}

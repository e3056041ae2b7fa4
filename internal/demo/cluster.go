package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/examples"
	"github.com/fieldcast/fieldcast/internal/base/version"
	"github.com/fieldcast/fieldcast/internal/daemon"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

var brokerSpecs = []struct{ name, site string }{
	{"hq-1", "hq"}, {"hq-2", "hq"}, {"port-1", "port"}, {"port-2", "port"}, {"airfield", "airfield"}, {"valley", "valley"},
}

// cluster runs the brokers of brokerSpecs on unused loopback ports, with one client connected to each.
type cluster struct {
	tempDir string                    // parent of the brokers' data directories
	daemons map[string]*daemon.Daemon // by broker name
	clients map[string]*client.Client // by broker name
}

// startCluster returns when every broker lists all the others as members.
// modifyConfig, if not nil, is called with each broker's configuration before it starts.
func startCluster(ctx context.Context, modifyConfig func(*daemon.Config)) (*cluster, error) {
	tempDir, err := os.MkdirTemp("", "fieldcast-demo-")
	if err != nil {
		return nil, err
	}
	c := &cluster{tempDir: tempDir, daemons: map[string]*daemon.Daemon{}, clients: map[string]*client.Client{}}
	err = c.startBrokers(ctx, modifyConfig)
	if err == nil {
		err = c.waitForMembership(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *cluster) startBrokers(ctx context.Context, modifyConfig func(*daemon.Config)) error {
	const anyPort = "127.0.0.1:0"
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	var gossipAddrs []string
	for _, spec := range brokerSpecs {
		config := daemon.Config{HTTP: anyPort, Broker: broker.Config{
			Name: spec.name, Site: spec.site, Listen: anyPort, Gossip: anyPort, Join: gossipAddrs, Data: filepath.Join(c.tempDir, spec.name),
			Catalog: examples.Catalog, CatalogName: "the example catalog", Logger: logger, Version: version.String(),
		}}
		if modifyConfig != nil {
			modifyConfig(&config)
		}
		d, err := daemon.Start(ctx, config)
		if err != nil {
			return err
		}
		c.daemons[spec.name] = d
		gossipAddrs = append(gossipAddrs, d.Broker().GossipAddr())
		brokerClient, err := client.Dial(ctx, d.Broker().Addr())
		if err != nil {
			return err
		}
		c.clients[spec.name] = brokerClient
	}
	return nil
}

func (c *cluster) waitForMembership(ctx context.Context) error {
	const pollInterval = 20 * time.Millisecond
	for name, brokerClient := range c.clients {
		for {
			response, err := brokerClient.API().Members(ctx, &pb.MembersRequest{})
			if err != nil {
				return fmt.Errorf("waiting for %s to discover the other brokers: %w", name, err)
			}
			if len(response.GetMembers()) == len(brokerSpecs) {
				break
			}
			time.Sleep(pollInterval)
		}
	}
	return nil
}

func (c *cluster) printAddresses(w io.Writer) {
	_, _ = fmt.Fprintln(w, "\nRunning until you press Ctrl-C:")
	for _, spec := range brokerSpecs {
		d := c.daemons[spec.name]
		_, _ = fmt.Fprintf(w, "  %-9s %s   client --server %s\n", spec.name, d.URL(), d.Broker().Addr())
	}
}

// close closes the clients, stops the brokers concurrently and deletes their data.
func (c *cluster) close() (err error) {
	for _, brokerClient := range c.clients {
		err = errors.Join(err, brokerClient.Close())
	}
	closeErrs := make(chan error)
	for _, d := range c.daemons {
		go func() { closeErrs <- d.Close() }()
	}
	for range c.daemons {
		err = errors.Join(err, <-closeErrs)
	}
	return errors.Join(err, os.RemoveAll(c.tempDir))
}

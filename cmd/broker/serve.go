package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/base/version"
	"github.com/fieldcast/fieldcast/internal/daemon"
	"github.com/fieldcast/fieldcast/internal/gateway/tak"
	"github.com/fieldcast/fieldcast/internal/node"
)

type serveCommand struct {
	Config  configFile `placeholder:"FILE" help:"YAML file whose keys are the names of these flags."`
	Name    string     `placeholder:"NAME" help:"Broker name, unique in the cluster. Default: the name in the certificate, or the host name."`
	Data    string     `placeholder:"DIR" help:"Directory for backlogs and state. Default: ~/.local/state/fieldcast/NAME."`
	Catalog string     `placeholder:"FILE" help:"YAML file that describes event types."`
	Overlay []string   `placeholder:"FILE" help:"GeoJSON to draw on the console's map."`

	Listen   string   `group:"Ports" placeholder:"HOST:PORT" default:"${listen}" help:"gRPC address, for clients and peers. Default: ${default}."`
	Gossip   string   `group:"Ports" placeholder:"HOST:PORT" default:"${gossip}" help:"Membership gossip address, on TCP and UDP. Default: ${default}."`
	HTTP     string   `group:"Ports" placeholder:"HOST:PORT" default:"${http}" help:"Address of the console, /healthz and /metrics. Default: ${default}."`
	HTTPHost []string `group:"Ports" placeholder:"NAME" help:"Additional host names that HTTP accepts when there are no certificates."`

	Join            []string `group:"Cluster" placeholder:"HOST:PORT" help:"Other brokers' gossip addresses, retried until they respond."`
	Advertise       string   `group:"Cluster" placeholder:"HOST[:PORT]" help:"Address at which peers reach --listen, if it differs."`
	AdvertiseGossip string   `group:"Cluster" placeholder:"HOST[:PORT]" help:"Address at which peers reach --gossip. Default: the host of --advertise."`
	Site            string   `group:"Cluster" placeholder:"NAME" help:"Name shared by the brokers on one local network. One copy of an event is sent to each site."`
	Profile         string   `group:"Cluster" enum:"lan,radio" default:"lan" help:"lan, or radio for slow links with long delays."`
	NoRelay         bool     `group:"Cluster" help:"Do not forward other brokers' events."`

	Certs    string `group:"Security" placeholder:"DIR" help:"A bundle from 'broker certs issue'. Enables mutual TLS and encrypted gossip."`
	Insecure bool   `group:"Security" help:"Allow non-loopback addresses without certificates."`

	Cot        string      `group:"TAK" placeholder:"HOST:PORT" help:"Address for TAK clients, with mutual TLS if there are certificates."`
	CotFilter  string      `group:"TAK" placeholder:"FILTER" help:"Send TAK clients only events that match this filter. Chat, alerts and points at 0,0 always pass."`
	CotShow    []string    `group:"TAK" placeholder:"PATTERN[=COT-TYPE]" help:"Additional event types to show on TAK maps, such as track.sea=a-u-S."`
	CotDevices positiveInt `group:"TAK" default:"${devices}" help:"Maximum number of connected TAK clients."`

	Memory byteSize      `group:"Storage" placeholder:"SIZE" default:"${memory}" help:"Memory limit for all backlogs. Default: ${default}."`
	Disk   byteSize      `group:"Storage" placeholder:"SIZE" default:"${disk}" help:"Disk limit for all backlogs. Default: ${default}."`
	State  byteSize      `group:"Storage" placeholder:"SIZE" default:"${state}" help:"Size limit for the newest event of each key. Default: ${default}."`
	Hold   time.Duration `group:"Storage" default:"${hold}" help:"How long events are retained for an unreachable broker."`

	MaxEventSize     byteSize    `group:"Limits" placeholder:"SIZE" default:"${eventSize}" help:"Maximum size of an event. Default: ${default}."`
	MaxAttributes    positiveInt `group:"Limits" default:"${attributes}" help:"Maximum number of attributes in an event."`
	MaxNameSize      byteSize    `group:"Limits" placeholder:"SIZE" default:"${nameSize}" help:"Maximum size of a type, key or attribute name. Default: ${default}."`
	MaxFilterSize    byteSize    `group:"Limits" placeholder:"SIZE" default:"${filterSize}" help:"Maximum size of a filter. Default: ${default}."`
	MaxFilterValues  positiveInt `group:"Limits" default:"${filterValues}" help:"Maximum number of list values and vertices in a filter."`
	MaxSubscriptions positiveInt `group:"Limits" default:"${subscriptions}" help:"Maximum number of subscriptions per connection."`

	LogLevel  slog.Level `group:"Logging" default:"info" help:"debug, info, warn or error."`
	LogFormat string     `group:"Logging" enum:"text,json" default:"text" help:"text or json."`
}

// buildDefaultVars returns the values of the ${name} placeholders in the struct tags.
func buildDefaultVars() kong.Vars {
	return kong.Vars{
		"listen": broker.DefaultListen, "gossip": broker.DefaultGossip, "http": daemon.DefaultHTTPAddr,
		"state":  byteSize(node.DefaultStateBytes).String(),
		"memory": byteSize(broker.DefaultMemoryBytes).String(), "disk": byteSize(broker.DefaultDiskBytes).String(),
		"hold":          broker.DefaultHold.String(),
		"eventSize":     byteSize(event.DefaultLimits.Bytes).String(),
		"attributes":    strconv.Itoa(event.DefaultLimits.Attributes),
		"nameSize":      byteSize(event.DefaultLimits.NameBytes).String(),
		"filterSize":    byteSize(fuzzy.DefaultLimits.Bytes).String(),
		"filterValues":  strconv.Itoa(fuzzy.DefaultLimits.Values),
		"subscriptions": strconv.Itoa(broker.DefaultSubscriptions),
		"devices":       strconv.Itoa(tak.DefaultMaxDevices),
		"days":          strconv.Itoa(defaultLifetimeDays),
	}
}

func (*serveCommand) Help() string {
	return `With no flags this runs a single broker on loopback. A flag overrides its FIELDCAST_ environment variable, which overrides the config file. SIGTERM saves queued events and exits; SIGHUP reloads the certificate directory.

Examples:

	broker serve
	broker serve --name b2 --join 127.0.0.1:7946 \
	    --listen 127.0.0.1:7421 --gossip 127.0.0.1:7947 --http 127.0.0.1:7481
	broker serve --certs hq1 --site hq --join hq2.example:7946 \
	    --listen :7420 --gossip :7946 --advertise hq1.example`
}

func (*serveCommand) BeforeResolve(ctx *kong.Context) error { return addConfigFileResolver(ctx) }

// maxImplausibleSize is the largest storage limit, in bytes, that is rejected on the assumption that its unit was omitted.
const maxImplausibleSize = 4096

func (c *serveCommand) Validate() error {
	if c.Hold <= 0 {
		return fmt.Errorf("--hold is %v; make it positive, such as 24h", c.Hold)
	}
	for flag, limit := range map[string]byteSize{"--memory": c.Memory, "--disk": c.Disk, "--state": c.State} {
		if limit <= maxImplausibleSize {
			return fmt.Errorf("%s is %d bytes, which is too small; add a unit, as in %dMiB", flag, limit, limit)
		}
	}
	return nil
}

func (c *serveCommand) buildDaemonConfig() daemon.Config {
	return daemon.Config{
		CatalogFile: c.Catalog, HTTP: c.HTTP, HTTPHosts: c.HTTPHost, Overlays: c.Overlay,
		CoT: c.Cot, Gateway: tak.Config{Filter: c.CotFilter, ShowRules: c.CotShow, MaxDevices: int(c.CotDevices)},
		Broker: broker.Config{
			Name: c.Name, Data: c.Data, Site: c.Site, Certs: c.Certs, Version: version.String(),
			Listen: c.Listen, Gossip: c.Gossip, Advertise: c.Advertise, AdvertiseGossip: c.AdvertiseGossip, Join: c.Join,
			Insecure: c.Insecure, NoRelay: c.NoRelay, Radio: c.Profile == "radio",
			MemoryBytes: int64(c.Memory), DiskBytes: int64(c.Disk), StateBytes: int64(c.State), Hold: c.Hold,
			Limits: broker.Limits{
				Event:         event.Limits{Bytes: int(c.MaxEventSize), Attributes: int(c.MaxAttributes), NameBytes: int(c.MaxNameSize)},
				Filter:        fuzzy.Limits{Bytes: int(c.MaxFilterSize), Values: int(c.MaxFilterValues)},
				Subscriptions: int(c.MaxSubscriptions),
			},
		},
	}
}

func (c *serveCommand) Run(ctx context.Context, command *kong.Context) error {
	reloadSignals := make(chan os.Signal, 1)
	signal.Notify(reloadSignals, syscall.SIGHUP)
	defer signal.Stop(reloadSignals)
	config := c.buildDaemonConfig()
	config.Broker.Logger = daemon.SetUpLogging(os.Stderr, c.LogLevel, c.LogFormat == "json")
	for name, suggestion := range findMisspelledVariables(os.Environ(), command.Selected().Flags) {
		config.Broker.Logger.Warn("ignored an environment variable that looks misspelled", "variable", name, "suggestion", suggestion)
	}
	return daemon.Serve(ctx, config, reloadSignals)
}

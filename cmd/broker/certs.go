package main

import (
	"context"
	"io"
	"time"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/daemon"
)

const defaultLifetimeDays = int(pki.DefaultLifetime / (24 * time.Hour))

// certsCommand reads no flag from the environment, because a leftover variable could widen a certificate's rights.
type certsCommand struct {
	Init   initCommand   `cmd:"" help:"Create a certificate authority (CA) and the gossip key."`
	Issue  issueCommand  `cmd:"" help:"Issue a bundle for a broker or a client: a directory to pass as --certs."`
	Apply  applyCommand  `cmd:"" help:"Create the CA and the bundles that a file lists, unless they exist."`
	List   listCommand   `cmd:"" help:"List the certificates that have been issued."`
	Revoke revokeCommand `cmd:"" help:"Revoke a certificate and notify the cluster."`
}

func (*certsCommand) Help() string {
	return `Examples:

	broker certs init ca
	broker certs issue ca hq1 --role broker
	broker certs issue ca tablet7 --publish 'report.>' --subscribe 'track.*'
	broker certs revoke ca tablet7 --broker hq1.example:7480`
}

type caArgument struct {
	Dir string `arg:"" help:"The CA's directory."`
}

type lifetimeFlag struct {
	Days positiveInt `env:"-" default:"${days}" help:"Validity period of a certificate, in days."`
}

// computeExpiry caps l.Days to prevent overflow. The cap has no visible effect, because no certificate outlives its CA.
func (l lifetimeFlag) computeExpiry() time.Time {
	return time.Now().AddDate(0, 0, int(min(l.Days, 100_000)))
}

type initCommand struct{ caArgument }

func (c *initCommand) Run(stdout io.Writer) error { return daemon.InitCA(stdout, c.Dir) }

type issueCommand struct {
	caArgument
	Name string `arg:"" help:"The identity: a broker's name, or a user's or device's."`

	Out     string   `env:"-" placeholder:"DIR" help:"Output directory of the bundle. Default: ./NAME."`
	Replace bool     `env:"-" help:"Overwrite a bundle in that directory. Its certificate stays valid until revoked."`
	Host    []string `env:"-" placeholder:"NAME" help:"A broker's host names and addresses, for browsers and other clients that verify them."`
	Browser bool     `env:"-" help:"Add a PKCS#12 file to import into a browser."`
	TAK     string   `name:"tak" env:"-" placeholder:"HOST:PORT" help:"Add tak.zip, which a TAK client imports to connect to the gateway at that address."`
	lifetimeFlag

	Role      pki.Role `env:"-" group:"Rights" enum:"client,monitor,admin,broker" default:"client" help:"client; monitor, which also reads statistics; admin, which has every right; or broker."`
	Publish   []string `env:"-" group:"Rights" placeholder:"PATTERN" help:"Event types that the identity may publish."`
	Subscribe []string `env:"-" group:"Rights" placeholder:"PATTERN" help:"Event types that the identity may receive."`
	Filter    string   `env:"-" group:"Rights" placeholder:"FILTER" help:"A filter that every event delivered to the identity must match."`

	MaxConnections   positiveInt `env:"-" group:"Limits at each broker" placeholder:"N" help:"Maximum number of open connections."`
	MaxSubscriptions positiveInt `env:"-" group:"Limits at each broker" placeholder:"N" help:"Maximum number of subscriptions."`
	MaxRate          positiveInt `env:"-" group:"Limits at each broker" placeholder:"N" help:"Maximum number of events published per second."`
}

func (*issueCommand) Help() string {
	return `The rights are written into the certificate, so every broker enforces the same rights.

Examples:

	broker certs issue ca hq1 --role broker --host hq1.example
	broker certs issue ca duty --role admin --browser
	broker certs issue ca partner --subscribe 'track.sea' \
	    --filter 'box(53, 3, 56, 9) and release == "open"'`
}

func (c *issueCommand) Run(stdout io.Writer) (err error) {
	if c.Out == "" {
		if c.Out, err = daemon.JoinBundlePath(".", c.Name); err != nil {
			return err
		}
	}
	return daemon.IssueBundle(stdout, c.Dir, daemon.BundleRequest{
		OutputDir: c.Out, Replace: c.Replace, Browser: c.Browser, TAKAddr: c.TAK,
		Name: c.Name, Hosts: c.Host, Expires: c.computeExpiry(), Rights: pki.Rights{
			Role: c.Role, Publish: c.Publish, Subscribe: c.Subscribe, Filter: c.Filter,
			Limits: pki.Limits{Connections: int(c.MaxConnections), Subscriptions: int(c.MaxSubscriptions), Rate: int(c.MaxRate)},
		},
	})
}

type applyCommand struct {
	caArgument
	File  string `arg:"" help:"YAML file that lists identities and their rights."`
	Out   string `env:"-" default:"." placeholder:"DIR" help:"Parent directory of the bundles. Default: the working directory."`
	Owner int    `env:"-" default:"-1" placeholder:"ID" help:"User and group ID that will own new bundles."`
	lifetimeFlag
}

func (*applyCommand) Help() string {
	return `Example, for 'broker certs apply ca cluster.yaml':

	identities:
	  hq1: {role: broker, hosts: [hq1.example]}
	  duty: {role: admin, browser: true}
	  radar: {publish: [track.air]}`
}

func (c *applyCommand) Run(stdout io.Writer) error {
	return daemon.ApplyPlan(stdout, c.Dir, daemon.Plan{File: c.File, OutputDir: c.Out, OwnerID: c.Owner, Expires: c.computeExpiry()})
}

type listCommand struct{ caArgument }

func (c *listCommand) Run(stdout io.Writer) error { return daemon.PrintCertificates(stdout, c.Dir) }

type revokeCommand struct {
	caArgument
	Name   string   `arg:"" help:"An identity, for all its certificates, or one serial number from 'broker certs list'."`
	Broker []string `env:"-" placeholder:"HOST:PORT" help:"The HTTP address of a broker to notify. It forwards the revocation list to the others."`
}

func (c *revokeCommand) Run(ctx context.Context, stdout io.Writer) error {
	return daemon.RevokeCertificates(ctx, stdout, c.Dir, c.Name, c.Broker)
}

// Command client publishes events to a Fieldcast broker, subscribes to them and inspects the cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/alecthomas/kong"

	"github.com/fieldcast/fieldcast/internal/base/version"
	"github.com/fieldcast/fieldcast/internal/cli"
)

// rootCommand is the grammar of the command line, which kong derives from the struct tags.
type rootCommand struct {
	Server  string           `help:"The broker's address, or several addresses to try in order (default ${server})." placeholder:"HOST:PORT,..." env:"FIELDCAST_SERVER"`
	Certs   string           `help:"The certificate directory from 'broker certs issue', for mutual TLS." placeholder:"DIR" env:"FIELDCAST_CERTS"`
	Version kong.VersionFlag `help:"Print the version."`

	Pub           pubCommand           `cmd:"" help:"Publish one event, or one for each record of a file."`
	Sub           subCommand           `cmd:"" help:"Print the events that match a subscription."`
	Explain       explainCommand       `cmd:"" help:"Show a filter's terms, and why an event does or does not match."`
	Types         typesCommand         `cmd:"" help:"List the event types and their attributes."`
	Members       membersCommand       `cmd:"" help:"List the brokers, with the backlog retained for each."`
	Stats         statsCommand         `cmd:"" help:"Print a broker's counters."`
	Subscriptions subscriptionsCommand `cmd:"" help:"List a broker's subscriptions, or delete a durable one."`
	Forget        forgetCommand        `cmd:"" help:"Stop retaining events for an unreachable broker."`
	Bench         benchCommand         `cmd:"" help:"Measure the cluster's throughput and latency."`
}

const description = `Publish to a Fieldcast cluster, subscribe to it and inspect its state.

Examples:

	client sub 'track.*' --where 'within(47.45, 8.56, 40km) ~15km'
	client pub track.air lat=47.5 lon=8.6 callsign=REGA1
	client pub track.sea ships.csv --key MMSI
	client members`

// runClient executes the command line args. Its exit code is 0 for success, 1 for a failure and 2 for a usage error.
func runClient(ctx context.Context, args []string, env *cli.Env) (exitCode int) {
	var root rootCommand
	parser := kong.Must(&root,
		kong.Name("client"), kong.Description(description), kong.Writers(env.Stdout, env.Stderr),
		kong.Vars{"version": version.String(), "server": cli.DefaultServer},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}), kong.WithHyphenPrefixedParameters(true),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(env),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(decodeDuration)),
	)
	command, err := parser.Parse(normalizeArgs(parser.Model, args))
	if i := slices.IndexFunc(args, func(arg string) bool { return !utf8.ValidString(arg) }); i >= 0 {
		err = fmt.Errorf("argument %.40q is not valid UTF-8; convert it", args[i]) // kong would silently replace the invalid bytes
	}
	if parseErr, ok := errors.AsType[*kong.ParseError](err); ok && parseErr.Context.Command() == "sub <pattern>" && strings.HasPrefix(err.Error(), "unexpected argument") {
		err = fmt.Errorf("%w; pass a filter as --where 'FILTER', and quote a pattern that contains * or >", err)
	}
	if err != nil {
		_, _ = fmt.Fprintf(env.Stderr, "client: %s; see --help\n", cli.FormatError(err))
		return 2
	}
	env.Servers, env.CertsDirectory = root.Server, root.Certs
	if err := command.Run(); err != nil {
		_, _ = fmt.Fprintf(env.Stderr, "client: %s\n", cli.FormatError(err))
		return 1
	}
	return 0
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	os.Exit(runClient(ctx, os.Args[1:], &cli.Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}))
}

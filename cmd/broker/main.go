// Command broker runs a Fieldcast broker, runs the demo and manages certificates.
package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/fieldcast/fieldcast/internal/base/version"
)

// rootCommand is the command-line grammar, in the struct tags of kong.
type rootCommand struct {
	Version kong.VersionFlag `help:"Print the version." env:"-"`

	Serve  serveCommand  `cmd:"" help:"Run a broker."`
	Demo   demoCommand   `cmd:"" help:"Run a small cluster in this process and show which subscribers receive each event."`
	Certs  certsCommand  `cmd:"" help:"Issue and revoke certificates."`
	Health healthCommand `cmd:"" help:"Exit with status 0 if a broker is healthy."`
}

const description = `Fieldcast delivers events to matching subscribers over slow and intermittent links.

Examples:

	broker demo
	broker serve
	broker serve --help`

func newParser(ctx context.Context, root *rootCommand, stdout io.Writer) *kong.Kong {
	return kong.Must(root,
		kong.Name("broker"), kong.Description(description),
		kong.DefaultEnvars("FIELDCAST"),
		kong.Vars{"version": version.String()}, buildDefaultVars(),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.BindTo(stdout, (*io.Writer)(nil)),
	)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parser := newParser(ctx, &rootCommand{}, os.Stdout)
	command, err := parser.Parse(args)
	if err != nil {
		parser.Errorf("%v", err)
		os.Exit(2)
	}
	parser.FatalIfErrorf(command.Run())
}

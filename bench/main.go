// Command bench benchmarks Fieldcast against other systems and against fixed targets.
//
//	go run . [--json] [--runs N] [--data DIR] [NAME...]   comparisons; without names, all but wide-* and snapshot-stall
//	go run . papers [--out DIR] [SECTION...]              the experiments behind docs/methods.md
//	go run . --json NAME... | go run . plot FILE          the plot in docs/performance.md
//	go run . soak [--for DURATION]                        load and faults for 20 minutes; needs Linux
//
// Terms:
//   - A comparison is one row of output. It measures Fieldcast ("ours") and a baseline ("peer"), which is another
//     system, another configuration of Fieldcast, or a fixed target. A run is one execution of a comparison.
//   - A scaling comparison, named wide-*, compares the cost per unit of work at two workload sizes.
//   - A section reproduces the experiments of one published paper.
//   - A system is a broker or cluster under test, together with its client library.
//   - A report is one synthetic position event. A round is one pass over the pregenerated reports, and is the unit
//     of flow control. Each published report carries a sequence number, which subscribers verify.
//   - A flow is one publisher and its subscribers, connected to a system.
//   - A flash event has Fieldcast's highest priority; a routine event has the default priority.
//
// Each file registers its own comparisons and sections, with registerComparison and registerSection.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type options struct {
	Data string `help:"Directory that contains ships.csv, aircraft.jsonl and quakes.csv. If a file is missing, the comparison prints its source." type:"existingdir" placeholder:"DIR"`

	Compare compareCommand `cmd:"" default:"withargs" help:"Run comparisons (the default)."`
	Papers  papersCommand  `cmd:"" help:"Reproduce the experiments of the papers in docs/methods.md."`
	Soak    soakCommand    `cmd:"" help:"Run a cluster under load and faults, and check every delivery."`
	Plot    plotCommand    `cmd:"" help:"Plot the ratios in --json output, read from standard input."`
	List    listCommand    `cmd:"" help:"List the comparisons and sections."`

	Embedded embeddedCommand `cmd:"" hidden:""`
}

func main() {
	var o options
	command := kong.Parse(&o, kong.Name("bench"), kong.Description("Benchmarks Fieldcast against other systems and against fixed targets."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // restores default handling, so a second signal kills a measurement that ignores ctx
	command.FatalIfErrorf(command.Run(settings{ctx: ctx, dataDirectory: o.Data}))
}

type listCommand struct{}

// Run prints the names of all comparisons and sections.
func (listCommand) Run() error {
	for _, c := range comparisons {
		fmt.Printf("%-24s %s, against %s\n", c.name, c.unit, c.against)
	}
	for _, s := range sections {
		fmt.Printf("papers %-17s %s\n", s.name, s.title)
	}
	return nil
}

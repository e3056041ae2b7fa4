//go:build unix

// Package faults_test kills, suspends and partitions real broker processes, and checks that every
// event still arrives once and in order, or is counted in a gap notice. Package audit provides the
// feeds of numbered events and the checkers of their delivery.
package faults_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
)

var isLongRun = flag.Bool("long", false, "make a partition last for minutes, and check the delays that need an idle machine")

// binaryDirectory contains the broker and client executables.
var binaryDirectory string

func TestMain(m *testing.M) {
	audit.SetDefaultParallelism(8)
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if binaryDirectory, err = os.MkdirTemp("", "fieldcast-faults-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(binaryDirectory) }()
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", audit.IsRaceBuild()), "-o", binaryDirectory, "../../../../cmd/broker", "../../../../cmd/client")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the commands: %w\n%s", err, out)
	}
	m.Run()
	return nil
}

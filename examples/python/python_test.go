// Package python_test runs the Python examples against real brokers.
package python_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// interpreter is the Python for which Debian's python3-grpcio is installed.
const interpreter = "/usr/bin/python3"

// scriptRunner runs the example scripts with freshly generated stubs.
type scriptRunner struct {
	t             *testing.T
	stubDirectory string
	flags         []string
}

func newScriptRunner(t *testing.T, b *broker.Broker, flags ...string) scriptRunner {
	t.Helper()
	_, dependencyErr := exec.LookPath("grpc_python_plugin")
	if dependencyErr == nil {
		dependencyErr = exec.CommandContext(t.Context(), interpreter, "-c", "import grpc, google.protobuf").Run()
	}
	if dependencyErr != nil {
		t.Skipf("needs Debian's python3-grpcio, python3-protobuf, protobuf-compiler-grpc and libprotobuf-dev: %v", dependencyErr)
	}
	runner := scriptRunner{t, t.TempDir(), append(flags, "--server", b.Addr())}
	if out, err := exec.CommandContext(t.Context(), "bash", "generate.sh", runner.stubDirectory).CombinedOutput(); err != nil {
		t.Fatalf("generating stubs: %v\n%s", err, out)
	}
	return runner
}

// script is a running example.
type script struct {
	t          *testing.T
	cmd        *exec.Cmd
	stdout     bytes.Buffer
	stderrPath string // a file, so that it can be read while the script runs
}

func (runner scriptRunner) startScript(stdin string, args ...string) *script {
	runner.t.Helper()
	ctx, cancel := context.WithTimeout(runner.t.Context(), brokertest.Timeout)
	runner.t.Cleanup(cancel)
	s := &script{t: runner.t, cmd: exec.CommandContext(ctx, interpreter, append(args, runner.flags...)...), stderrPath: filepath.Join(runner.t.TempDir(), "stderr")}
	stderr, err := os.Create(s.stderrPath)
	if err != nil {
		runner.t.Fatal(err)
	}
	defer func() { _ = stderr.Close() }()
	// PYTHONSAFEPATH removes the script's directory from sys.path, so stubs generated there cannot shadow the fresh ones.
	s.cmd.Env = append(os.Environ(), "PYTHONSAFEPATH=1", "PYTHONDONTWRITEBYTECODE=1", "PYTHONPATH="+runner.stubDirectory+":.")
	s.cmd.Stdin, s.cmd.Stdout, s.cmd.Stderr = strings.NewReader(stdin), &s.stdout, stderr
	if err := s.cmd.Start(); err != nil {
		runner.t.Fatal(err)
	}
	return s
}

func (s *script) readStderr() string {
	text, _ := os.ReadFile(s.stderrPath)
	return string(text)
}

func (s *script) waitUntilReady(count int) *script {
	s.t.Helper()
	must.WaitUntil(s.t, "the subscriber is ready", func() bool { return strings.Count(s.readStderr(), "ready at") >= count })
	return s
}

// expectExit waits for the script to exit, and checks its status, all of its stdout, and substrings of its stderr.
func (s *script) expectExit(status int, stdout string, stderr ...string) {
	s.t.Helper()
	_ = s.cmd.Wait()
	hasMismatch := s.cmd.ProcessState.ExitCode() != status || s.stdout.String() != stdout
	for _, part := range stderr {
		hasMismatch = hasMismatch || !strings.Contains(s.readStderr(), part)
	}
	if hasMismatch {
		s.t.Fatalf("%v: %v\n%s%s\nexpected status %d, %q and\n%s", s.cmd.Args, s.cmd.ProcessState, &s.stdout, s.readStderr(), status, stderr, stdout)
	}
}

func formatDeliveryLine(attributes, score string) string {
	return `{"type": "track.air", "attributes": {` + attributes + `}, "score": ` + score + `, "origin": "b0"}` + "\n"
}

func TestPublishSkipsInvalidLinesAndSubscribeScoresMatches(t *testing.T) {
	runner := newScriptRunner(t, brokertest.Start(t))
	sub := runner.startScript("", "subscribe.py", "track.*", "--where", "altitude <= 3000 ~1000", "--count", "2").waitUntilReady(1)
	runner.startScript(`{"altitude": 3125, "callsign": "Zürich", "ground": false, "squawk": null}
{"altitude": 9000}
{"altitude": NaN}
not json
{"altitude": 12.5}
`, "publish.py", "track.air").expectExit(1, "", "line 3: ", "line 4: ", "published 3")
	sub.expectExit(0, formatDeliveryLine(`"altitude": 3125, "callsign": "Z\u00fcrich", "ground": false`, "0.875")+formatDeliveryLine(`"altitude": 12.5`, "1.0"))
	runner.startScript("", "subscribe.py", "track.*", "--where", "altitude <=").expectExit(1, "", "INVALID_ARGUMENT", "column")
}

func TestDurableSubscriptionResumesAtCursor(t *testing.T) {
	runner := newScriptRunner(t, brokertest.Start(t))
	subscribe := []string{"subscribe.py", "track.air", "--durable", "log", "--count", "1"}
	first := runner.startScript("", subscribe...).waitUntilReady(1)
	runner.startScript(`{"n": 1}`, "publish.py", "track.air").expectExit(0, "")
	first.expectExit(0, formatDeliveryLine(`"n": 1`, "1.0"))
	runner.startScript(`{"n": 2}`, "publish.py", "track.air").expectExit(0, "")
	runner.startScript("", subscribe...).expectExit(0, formatDeliveryLine(`"n": 2`, "1.0"))
}

func TestBrokerRestartIsReportedAsGap(t *testing.T) {
	b := brokertest.Start(t)
	runner := newScriptRunner(t, b)
	sub := runner.startScript("", "subscribe.py", "track.air", "--count", "1").waitUntilReady(1)
	if err := b.Close(); err != nil {
		t.Fatal(err)
	}
	brokertest.Start(t, func(c *broker.Config) { c.Listen = b.Addr() })
	sub.waitUntilReady(2)
	runner.startScript(`{"n": 1}`, "publish.py", "track.air").expectExit(0, "")
	sub.expectExit(0, `{"gap": {"reason": "reconnect"}}`+"\n"+formatDeliveryLine(`"n": 1`, "1.0"))
}

func TestMutualTLS(t *testing.T) {
	ca := pkitest.New(t)
	b := brokertest.Start(t, func(c *broker.Config) { c.Certs = ca.IssueBroker("b0") })
	runner := newScriptRunner(t, b, "--certs", ca.IssueClient("python", pki.Rights{Publish: []string{"track.*"}, Subscribe: []string{"track.*"}}))
	sub := runner.startScript("", "subscribe.py", "track.air", "--count", "1").waitUntilReady(1)
	runner.startScript(`{"n": 1}`, "publish.py", "track.air").expectExit(0, "")
	sub.expectExit(0, formatDeliveryLine(`"n": 1`, "1.0"))
	runner.startScript("", "subscribe.py", "orders").expectExit(1, "", "PERMISSION_DENIED")
}

package main

import (
	"context"
	"encoding/json/v2"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/internal/cli"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// clientRun is one execution of the client command, on a goroutine.
type clientRun struct {
	t              *testing.T
	stdout, stderr brokertest.LogBuffer
	interrupt      func() // simulates SIGINT
	done           chan struct{}
	exitCode       int // valid once done is closed
}

// startClientWithStdin starts the client with args. Unless b is nil, it adds b's address as --server.
func startClientWithStdin(t *testing.T, b *broker.Broker, stdin io.Reader, args ...string) *clientRun {
	if b != nil {
		args = append([]string{"--server", b.Addr()}, args...)
	}
	ctx, interrupt := context.WithCancel(brokertest.NewContext(t))
	r := &clientRun{t: t, interrupt: interrupt, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.exitCode = runClient(ctx, args, &cli.Env{Stdin: stdin, Stdout: &r.stdout, Stderr: &r.stderr})
	}()
	t.Cleanup(func() {
		interrupt()
		<-r.done
	})
	return r
}

func startClient(t *testing.T, b *broker.Broker, args ...string) *clientRun {
	return startClientWithStdin(t, b, nil, args...)
}

// startPub starts pub with input as its standard input.
func startPub(t *testing.T, b *broker.Broker, input, eventType string, args ...string) *clientRun {
	return startClientWithStdin(t, b, strings.NewReader(input), append([]string{"pub", eventType, "-"}, args...)...)
}

// startSub starts sub and waits until it is ready.
func startSub(t *testing.T, b *broker.Broker, args ...string) *clientRun {
	t.Helper()
	return startClient(t, b, append([]string{"sub"}, args...)...).waitForStderr("ready")
}

func (r *clientRun) waitForStderr(substring string) *clientRun {
	r.t.Helper()
	must.WaitUntil(r.t, "standard error contains "+substring, func() bool { return strings.Contains(r.stderr.String(), substring) })
	return r
}

func (r *clientRun) waitForStdout(substring string) *clientRun {
	r.t.Helper()
	must.WaitUntil(r.t, "standard output contains "+substring, func() bool { return strings.Contains(r.stdout.String(), substring) })
	return r
}

// expectExit waits for the client to exit, checks its exit code and its standard error, and returns its standard output.
func (r *clientRun) expectExit(expectedCode int, stderrSubstrings ...string) (stdout string) {
	r.t.Helper()
	<-r.done
	if r.exitCode != expectedCode {
		r.t.Fatalf("exit code = %d, expected %d; standard error:\n%s", r.exitCode, expectedCode, &r.stderr)
	}
	assertContains(r.t, r.stderr.String(), stderrSubstrings...)
	return r.stdout.String()
}

func assertContains(t *testing.T, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("expected %q in:\n%s", substring, text)
		}
	}
}

// decodeJSONLines decodes each line of text into a T, whose fields need no JSON tags.
func decodeJSONLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value, json.MatchCaseInsensitiveNames(true)); err != nil {
			t.Fatalf("decoding %s: %v", line, err)
		}
		values = append(values, value)
	}
	return values
}

func writeTempFile(t *testing.T, name, contents string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Package cli implements the subcommands of the client command, and their output formats.
// Package main in cmd/client parses the flags.
//
// Terms:
//   - A delivery is one item of a subscription: an event, or a marker such as a gap (lost events) or the end of a snapshot.
//   - A record is the part of an input file that becomes one event; see package ingest.
//   - A kind is the data type of an attribute value ([event.Kind]).
//   - A shape is an event type with an ordered list of attribute names ([event.Shape]).
//   - The catalog is the broker's optional schema, which declares the kinds of attributes.
//
// Invariants: standard output has only the result, in the requested format, and everything else goes to standard
// error. Text from a file or a broker cannot inject control sequences into a terminal, or formulas into a spreadsheet.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/client"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// DefaultServer is the address on which a broker listens by default.
const DefaultServer = "127.0.0.1:7420"

// requestTimeout limits a unary RPC. It is long because the broker may have to query its peers over slow links.
const requestTimeout = 30 * time.Second

// Env has the connection settings and the standard streams of a subcommand.
type Env struct {
	// Servers is a comma-separated list of HOST:PORT addresses. Empty means DefaultServer.
	Servers string
	// CertsDirectory has the certificates for mutual TLS. Empty means no TLS.
	CertsDirectory string
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	mu            sync.Mutex // guards writes to Stderr, and hasStatusLine
	hasStatusLine bool
}

// dialBroker connects to one of env.Servers.
func (env *Env) dialBroker(ctx context.Context) (*client.Client, error) {
	return env.dialServers(ctx, cmp.Or(env.Servers, DefaultServer))
}

func (env *Env) dialServers(ctx context.Context, servers string) (*client.Client, error) {
	return client.Dial(ctx, servers, client.WithCerts(env.CertsDirectory), client.WithLogger(slog.New(stderrLogHandler{env: env})))
}

// unaryMethod is a method expression such as pb.FieldcastClient.Stats.
type unaryMethod[Request, Response any] = func(pb.FieldcastClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// callBroker connects, calls method with request, and disconnects, all within requestTimeout.
func callBroker[Request, Response any](ctx context.Context, env *Env, method unaryMethod[Request, Response], request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c, err := env.dialBroker(ctx)
	if err != nil {
		var zero Response
		return zero, err
	}
	defer func() { _ = c.Close() }()
	return method(c.API(), ctx, request)
}

// logf writes one line to standard error, with its control characters escaped.
func (env *Env) logf(format string, args ...any) {
	env.mu.Lock()
	defer env.mu.Unlock()
	env.clearStatusLineLocked()
	_, _ = fmt.Fprintln(env.Stderr, escapeControls(fmt.Sprintf(format, args...)))
}

// setStatusLine replaces the last line of the terminal on standard error with text. Empty text removes the line.
func (env *Env) setStatusLine(text string) {
	env.mu.Lock()
	defer env.mu.Unlock()
	env.clearStatusLineLocked()
	_, _ = io.WriteString(env.Stderr, text)
	env.hasStatusLine = text != ""
}

func (env *Env) clearStatusLineLocked() {
	if env.hasStatusLine {
		_, _ = io.WriteString(env.Stderr, "\r\x1b[K") // carriage return, then erase to the end of the line
		env.hasStatusLine = false
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// stderrLogHandler is a slog.Handler that writes the SDK's log, which reports disconnections and reconnections, as plain lines.
type stderrLogHandler struct{ env *Env }

func (h stderrLogHandler) WithAttrs([]slog.Attr) slog.Handler { return h }

func (h stderrLogHandler) WithGroup(string) slog.Handler { return h }

func (stderrLogHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h stderrLogHandler) Handle(_ context.Context, record slog.Record) error {
	line := []byte(record.Message)
	for attr := range record.Attrs {
		line = fmt.Appendf(line, "; %s: %v", attr.Key, attr.Value)
	}
	h.env.logf("%s", line)
	return nil
}

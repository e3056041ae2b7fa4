// Package client is the Go SDK: it publishes events to a broker and subscribes to them.
//
// A [Client] has a list of servers (broker addresses). When its connection fails it reconnects, to
// the next server if necessary. A [Publisher] sends events in batches, and retains each batch until
// the broker responds. A [Subscription] yields each [Delivery] and acknowledges it with a cursor:
// the position of the last processed delivery, from which the broker can resume. A durable
// subscription has a name, and its broker stores its events while no client is connected.
// A gap is a delivery that reports lost events.
//
// Invariant: across reconnections, a published event is accepted once, refused, or marked as a
// possible duplicate; and a subscription yields each matching event once and in order, or a gap.
package client

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Client is a connection to one broker at a time. It is safe for concurrent use.
type Client struct {
	servers []*server
	current atomic.Pointer[server] // the server that was selected last
	usesTLS bool
	logger  *slog.Logger

	lifetime context.Context // canceled by Close
	cancel   context.CancelCauseFunc

	mu            sync.Mutex
	publisher     *Publisher             // used by Publish
	subscriptions map[io.Closer]struct{} // the open ones; nil after Close
}

// Option configures [Dial].
type Option func(*options) error

type options struct {
	tls    *tls.Config
	logger *slog.Logger
}

// WithCerts uses mutual TLS with the certificates in dir, as written by `broker certs issue`.
// It has no effect if dir is empty.
func WithCerts(dir string) Option {
	return func(o *options) (err error) {
		if dir != "" {
			o.tls, err = pki.LoadClientTLSConfig(dir)
		}
		return err
	}
}

// WithTLS uses TLS with config.
func WithTLS(config *tls.Config) Option {
	return func(o *options) error { o.tls = config; return nil }
}

// WithLogger logs disconnections and reconnections to logger. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return func(o *options) error { o.logger = logger; return nil }
}

// Dial connects to the first of servers that responds. servers is a comma-separated list of HOST:PORT
// addresses. If none responds, Dial returns an [*UnreachableError] within 5 s.
// ctx limits only this call, not the client's lifetime.
func Dial(ctx context.Context, servers string, opts ...Option) (*Client, error) {
	var o options
	for _, opt := range opts {
		if err := opt(&o); err != nil {
			return nil, err
		}
	}
	c := newClient(o)
	if err := c.connectServers(ctx, servers, o.tls); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) connectServers(ctx context.Context, servers string, config *tls.Config) error {
	for address := range strings.SplitSeq(servers, ",") {
		address = strings.TrimSpace(address)
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return fmt.Errorf("server %q is not HOST:PORT; write it like 127.0.0.1:7420", address)
		}
		conn, err := grpc.NewClient("passthrough:///"+address, buildDialOptions(config)...)
		if err != nil {
			return fmt.Errorf("server %q: %w", address, err)
		}
		c.servers = append(c.servers, &server{address: address, conn: conn, ownedConn: conn})
	}
	_, err := c.selectServer(ctx, c.listServersFrom(c.servers[0]))
	return err
}

// New returns a client that uses conn, such as a connection to an embedded broker. The caller closes conn.
func New(conn grpc.ClientConnInterface) *Client {
	c := newClient(options{})
	c.servers = []*server{{address: "the given connection", conn: conn}}
	c.current.Store(c.servers[0])
	return c
}

func newClient(o options) *Client {
	c := &Client{usesTLS: o.tls != nil, logger: o.logger, subscriptions: map[io.Closer]struct{}{}}
	if c.logger == nil {
		c.logger = slog.New(slog.DiscardHandler)
	}
	c.lifetime, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// API returns the generated gRPC client, for calls such as Members and Stats. Each call
// goes to a server that responds, and returns this package's error types.
func (c *Client) API() pb.FieldcastClient { return pb.NewFieldcastClient(failoverConn{c}) }

// Close closes the client's subscriptions and connections. Its publishers stop
// immediately, so close them first if they have queued events.
func (c *Client) Close() error {
	c.mu.Lock()
	subscriptions, publisher := c.subscriptions, c.publisher
	c.subscriptions = nil
	c.mu.Unlock()
	var closing sync.WaitGroup
	for subscription := range subscriptions {
		closing.Go(func() { _ = subscription.Close() })
	}
	closing.Wait()
	c.cancel(ErrClosed)
	if publisher != nil {
		<-publisher.done
	}
	for _, s := range c.servers {
		if s.ownedConn != nil {
			_ = s.ownedConn.Close() // fails only if it is closed already
		}
	}
	return nil
}

// deriveContext returns a child of ctx that is also canceled, with ErrClosed, when the client is closed.
func (c *Client) deriveContext(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.lifetime, func() { cancel(ErrClosed) })
	return ctx, func(cause error) { stop(); cancel(cause) }
}

// addSubscription registers subscription for Close. It returns false if the client is already closed.
func (c *Client) addSubscription(subscription io.Closer) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscriptions != nil {
		c.subscriptions[subscription] = struct{}{}
	}
	return c.subscriptions != nil
}

func (c *Client) removeSubscription(subscription io.Closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.subscriptions, subscription)
}

package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/fieldcast/fieldcast/internal/apicodec"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	connectTimeout = 4500 * time.Millisecond // for all candidates together
	probeDelay     = 500 * time.Millisecond  // the longest wait for one server before also probing the next
	minBackoff     = 20 * time.Millisecond
	maxBackoff     = time.Second
)

// callOptions are passed to each call, not to the dialer, so that they also apply to a connection given to New.
var callOptions = []grpc.CallOption{grpc.ForceCodecV2(apicodec.Proto{}), grpc.MaxCallRecvMsgSize(math.MaxInt32)}

// server is one broker's address and the connection to it.
type server struct {
	address   string
	conn      grpc.ClientConnInterface
	ownedConn *grpc.ClientConn // the same as conn, or nil if conn was given to New
}

func (s *server) newAPIClient() pb.FieldcastClient { return pb.NewFieldcastClient(s.conn) }

// isConnected assumes that a connection given to New is always connected.
func (s *server) isConnected() bool {
	return s.ownedConn == nil || s.ownedConn.GetState() == connectivity.Ready
}

func buildDialOptions(config *tls.Config) []grpc.DialOption {
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	return []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(),
		grpc.WithDisableRetry(), // this package resumes streams itself, by sequence number
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxBackoff},
			MinConnectTimeout: 20 * time.Second,
		}),
		// Without pings, a connection that drops all packets would never fail.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 15 * time.Second}),
		// The broker does a subscription's flow control. With smaller HTTP/2 windows, publishers could outpace subscribers.
		grpc.WithStaticStreamWindowSize(8 << 20),
		grpc.WithStaticConnWindowSize(16 << 20),
		grpc.WithWriteBufferSize(128 << 10),
	}
}

// listServersFrom returns all servers, rotated so that the list starts with first.
func (c *Client) listServersFrom(first *server) []*server {
	i := slices.Index(c.servers, first)
	return slices.Concat(c.servers[i:], c.servers[:i])
}

// selectServer returns the first of candidates that is connected or responds to a health check, and makes it
// the current server. It probes each candidate as soon as the previous one has failed, or else after
// a short delay, so that one unresponsive server cannot consume all of connectTimeout.
func (c *Client) selectServer(ctx context.Context, candidates []*server) (*server, error) {
	if c.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	if candidates[0].isConnected() {
		c.current.Store(candidates[0])
		return candidates[0], nil
	}
	probeCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	failures := make([]error, len(candidates))
	finished := make(chan int, len(candidates))
	for started, failed := 0, 0; failed < len(candidates); {
		var nextProbe <-chan time.Time
		if i := started; i < len(candidates) {
			go func() {
				_, failures[i] = health.NewHealthClient(candidates[i].conn).Check(probeCtx, &health.HealthCheckRequest{})
				finished <- i
			}()
			started++
			nextProbe = time.After(min(probeDelay, connectTimeout/time.Duration(2*len(candidates))))
		}
		select {
		case <-nextProbe:
		case i := <-finished:
			if failures[i] == nil {
				c.current.Store(candidates[i])
				return candidates[i], nil
			}
			failed++
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, context.Cause(ctx)
	}
	for i, err := range failures {
		// A broker that rejects this client is reachable, and its error gives the reason.
		if err := c.convertError(candidates[i], err); errors.Is(err, ErrDenied) || errors.Is(err, ErrLimit) {
			return nil, fmt.Errorf("the broker at %s rejected the connection: %w", candidates[i].address, err)
		}
	}
	return nil, c.newUnreachableError(candidates, failures)
}

// waitBackoff sleeps for a jittered delay that doubles with each attempt. It fails only if ctx is canceled.
func waitBackoff(ctx context.Context, attempt int) error {
	maxDelay := min(minBackoff<<min(attempt, 10), maxBackoff)
	select {
	case <-time.After(maxDelay/2 + rand.N(maxDelay/2)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// failoverConn is a grpc.ClientConnInterface that sends each call to a server that responds.
type failoverConn struct{ *Client }

func (c failoverConn) Invoke(ctx context.Context, method string, request, response any, opts ...grpc.CallOption) error {
	s, err := c.selectServer(ctx, c.listServersFrom(c.current.Load()))
	if err != nil {
		return err
	}
	return c.convertError(s, s.conn.Invoke(ctx, method, request, response, slices.Concat(callOptions, opts)...))
}

func (c failoverConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	s, err := c.selectServer(ctx, c.listServersFrom(c.current.Load()))
	if err != nil {
		return nil, err
	}
	stream, err := s.conn.NewStream(ctx, desc, method, slices.Concat(callOptions, opts)...)
	return stream, c.convertError(s, err)
}

package broker

import (
	"context"
	"fmt"
	"math"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
)

const localBufferBytes = 64 << 10

// Connect returns an in-process connection to the public API, for client.New or a generated client.
// Its calls have the permissions of identity, or all permissions if identity is nil. Its
// subscriptions may list any address. The caller must close it.
func (b *Broker) Connect(identity *auth.Identity) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///in-process",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return b.localListener.dial(ctx, identity) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDisableServiceConfig(),
		grpc.WithStaticStreamWindowSize(1<<20),
		grpc.WithStaticConnWindowSize(4<<20),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
}

// localAddr is the remote address of an in-process connection, and passes the caller's identity to
// the service. A network client cannot forge one.
type localAddr struct{ identity *auth.Identity }

func (*localAddr) Network() string  { return "in-process" }
func (a *localAddr) String() string { return fmt.Sprintf("in-process-%p", a) }

type localConn struct {
	net.Conn
	remoteAddr *localAddr
}

func (c localConn) RemoteAddr() net.Addr { return c.remoteAddr }

// localListener accepts connections in memory, each with the localAddr of its caller.
type localListener struct {
	pipes   *bufconn.Listener
	dialMu  sync.Mutex // serializes dial, so that Accept pairs each connection with the right caller
	callers chan *localAddr
}

func newLocalListener() *localListener {
	return &localListener{pipes: bufconn.Listen(localBufferBytes), callers: make(chan *localAddr)}
}

func (l *localListener) dial(ctx context.Context, identity *auth.Identity) (net.Conn, error) {
	l.dialMu.Lock()
	defer l.dialMu.Unlock()
	conn, err := l.pipes.DialContext(ctx) // succeeds only once Accept has the other end
	if err != nil {
		return nil, brokererr.ErrStopping
	}
	l.callers <- &localAddr{identity}
	return conn, nil
}

func (l *localListener) Accept() (net.Conn, error) {
	conn, err := l.pipes.Accept()
	if err != nil {
		return nil, err
	}
	return localConn{conn, <-l.callers}, nil
}

func (l *localListener) Close() error   { return l.pipes.Close() }
func (l *localListener) Addr() net.Addr { return l.pipes.Addr() }

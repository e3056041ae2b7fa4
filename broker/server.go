package broker

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/transport/grpcstream"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// maxRequestBytes is far above the size limit of an event. gRPC ends the stream when a message
// exceeds it, whereas the broker rejects only the oversized event and keeps the stream open.
const maxRequestBytes = 4 * client.MaxEventBytes

// service implements the public gRPC API.
type service struct {
	pb.UnimplementedFieldcastServer
	*Broker
}

// startServers starts two gRPC servers: one on the network, and one for [Broker.Connect].
func (b *Broker) startServers() {
	options := append(grpcstream.ServerOptions(b.config.Radio),
		grpc.ForceServerCodecV2(plain.Codec()),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.WriteBufferSize(64<<10),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.WaitForHandlers(true),
	)
	local := grpc.NewServer(options...)
	public := grpc.NewServer(append(options, grpc.Creds(b.auth.NewServerCredentials()))...)
	b.peerTransport.Register(public)
	reflection.Register(public)

	b.health = health.NewServer()
	b.health.SetServingStatus(pb.Fieldcast_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	b.localListener = newLocalListener()
	for server, listener := range map[*grpc.Server]net.Listener{public: b.listener, local: b.localListener} {
		pb.RegisterFieldcastServer(server, &service{Broker: b})
		healthpb.RegisterHealthServer(server, b.health)
		b.servers = append(b.servers, server)
		b.serving.Go(func() {
			if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
				go b.stop(err) // in a new goroutine, because stop waits for this one
			}
		})
	}
}

// stopServers stops the gRPC servers gracefully, so that each stream ends with its own status.
// After a timeout it closes the remaining connections, so a stalled client cannot block it.
func (b *Broker) stopServers() {
	defer time.AfterFunc(gracefulStopTimeout, b.listener.closeRecentConnections).Stop()
	var stopping sync.WaitGroup
	for _, server := range b.servers {
		stopping.Go(func() {
			defer time.AfterFunc(gracefulStopTimeout, server.Stop).Stop()
			server.GracefulStop()
		})
	}
	stopping.Wait()
	b.serving.Wait()
}

// caller identifies the client that made an RPC.
type caller struct {
	*auth.Identity
	connectionID string // unique among open connections
	isInProcess  bool   // connected through Broker.Connect
}

// authenticateCaller authenticates the client of the RPC whose context is ctx.
func (b *Broker) authenticateCaller(ctx context.Context) (caller, error) {
	remote, _ := peer.FromContext(ctx)
	if local, ok := remote.Addr.(*localAddr); ok {
		// The identity was checked when the connection was opened, and may have been revoked since.
		authorized, cancel := b.auth.WatchIdentity(ctx, local.identity)
		defer cancel()
		return caller{local.identity, local.String(), true}, toStatusError(context.Cause(authorized))
	}
	identity, err := b.auth.IdentifyCaller(ctx)
	return caller{identity, remote.Addr.String(), false}, err
}

// runAuthenticated authenticates the caller and calls handle with a context that is canceled if the caller's
// certificate or permissions become invalid. It converts handle's error to a gRPC status.
func (b *Broker) runAuthenticated(ctx context.Context, handle func(context.Context, caller) error) error {
	rpcCaller, err := b.authenticateCaller(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := b.auth.WatchIdentity(ctx, rpcCaller.Identity)
	defer cancel()
	return toStatusError(handle(ctx, rpcCaller))
}

var statusCodes = []struct {
	err  error
	code codes.Code
}{
	{brokererr.ErrNotFound, codes.NotFound},
	{brokererr.ErrConflict, codes.FailedPrecondition},
	{brokererr.ErrTakenOver, codes.Aborted},
	{brokererr.ErrLimit, codes.ResourceExhausted},
	{brokererr.ErrDisk, codes.ResourceExhausted},
	{brokererr.ErrStopping, codes.Unavailable},
	{event.ErrFraming, codes.InvalidArgument},
	{context.Canceled, codes.Canceled},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
}

// toStatusError converts err to a gRPC status error, whose code tells the client whether to retry. nil stays nil.
func toStatusError(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	for _, mapping := range statusCodes {
		if errors.Is(err, mapping.err) {
			return status.Error(mapping.code, strings.ToValidUTF8(err.Error(), "?"))
		}
	}
	return status.Error(codes.Internal, err.Error())
}

// recordSpans records a span named spanName for each row at rowIndexes that has a traceparent.
func (b *Broker) recordSpans(spanName string, rows *event.Rows, rowIndexes []uint32) {
	if !b.config.Telemetry.IsTracing() {
		return
	}
	var header event.Header
	for _, rowIndex := range rowIndexes {
		shape, row := rows.At(rowIndex)
		if _, err := row.Header(&header); err == nil && header.Trace != "" {
			b.config.Telemetry.RecordSpan(spanName, strings.Clone(header.Trace), shape.Type())
		}
	}
}

package auth_test

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/auth/pki/pkitest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// startHealthServer starts a gRPC server and returns a function that dials it. Its Check RPC
// calls VerifyPeer with the Service field of the request. Its Watch RPC verifies nothing.
func startHealthServer(t *testing.T, a *auth.Authenticator) func(credentials.TransportCredentials) healthpb.HealthClient {
	server := grpc.NewServer(grpc.Creds(a.NewServerCredentials()), grpc.UnaryInterceptor(
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
			return &healthpb.HealthCheckResponse{}, a.VerifyPeer(ctx, request.(*healthpb.HealthCheckRequest).GetService())
		}))
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return func(creds credentials.TransportCredentials) healthpb.HealthClient {
		conn := must.Get(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(creds), grpc.WithNoProxy()))
		t.Cleanup(func() { _ = conn.Close() })
		return healthpb.NewHealthClient(conn)
	}
}

func TestBrokersAreVerifiedByName(t *testing.T) {
	ca := pkitest.New(t)
	dial, brokerB := startHealthServer(t, must.Get(auth.Load(ca.IssueBroker("a"), nil))), must.Get(auth.Load(ca.IssueBroker("b"), nil))
	callAs := func(creds credentials.TransportCredentials, claimedName string) error {
		_, err := dial(creds).Check(t.Context(), &healthpb.HealthCheckRequest{Service: claimedName})
		return err
	}
	assertStatus(t, callAs(brokerB.NewPeerCredentials("a"), "b"), codes.OK, "")
	assertStatus(t, callAs(brokerB.NewPeerCredentials("a"), "c"), codes.PermissionDenied, `belongs to the broker "b", not to "c"`)
	assertStatus(t, callAs(brokerB.NewPeerCredentials("a"), ""), codes.PermissionDenied, "did not send a broker name")
	assertStatus(t, callAs(brokerB.NewPeerCredentials("z"), "b"), codes.Unavailable, "belongs to the broker")
	assertStatus(t, callAs(credentials.NewTLS(must.Get(pki.LoadClientTLSConfig(ca.IssueAdmin("b")))), "b"), codes.PermissionDenied, "not a broker's")
}

func TestRevocationClosesConnectionsFromEitherEnd(t *testing.T) {
	for _, revoked := range []string{"server", "dialer"} {
		ca := pkitest.New(t)
		server, dialer := must.Get(auth.Load(ca.IssueBroker("server"), nil)), must.Get(auth.Load(ca.IssueBroker("dialer"), nil))
		stream := must.Get(startHealthServer(t, server)(dialer.NewPeerCredentials("server")).Watch(t.Context(), &healthpb.HealthCheckRequest{}))
		must.Get(stream.Recv())
		otherEnd := map[string]*auth.Authenticator{"server": dialer, "dialer": server}[revoked]
		must.Get(otherEnd.UpdateCRL(ca.RevokeAndGetCRL(revoked)))
		_, err := stream.Recv()
		assertStatus(t, err, codes.Unavailable, "")
	}
}

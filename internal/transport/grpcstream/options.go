package grpcstream

import (
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	"github.com/fieldcast/fieldcast/internal/apicodec"
)

// Static HTTP/2 windows avoid the pings with which gRPC would size them.
// The link's own congestion window does the pacing.
const (
	streamWindowSize     = 2 << 20
	connectionWindowSize = 8 << 20
)

// Outside the radio profile, an idle connection is pinged, so that a broker that
// can only dial out detects an outage and redials.
const (
	pingInterval = 20 * time.Second
	pingTimeout  = 20 * time.Second
)

// connectTimeout replaces gRPC's default of 20 s, which is too short for a radio.
// Callers set their own, shorter timeout through the context of Dial.
const connectTimeout = 5 * time.Minute

// ServerOptions returns the options that a gRPC server needs for the Peer service. If radio is true
// the server sends no pings; the caller should then also disable the listener's TCP keepalives,
// which package net sends every 15 s.
func ServerOptions(radio bool) []grpc.ServerOption {
	pings := keepalive.ServerParameters{Time: 2 * pingInterval, Timeout: pingTimeout}
	if radio {
		pings.Time = math.MaxInt64
	}
	return []grpc.ServerOption{
		grpc.StaticStreamWindowSize(streamWindowSize),
		grpc.StaticConnWindowSize(connectionWindowSize),
		grpc.KeepaliveParams(pings),
		// By default a server closes a connection whose pings are less than five minutes apart.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
}

// buildDialOptions returns the options for a single attempt to connect to peer. Package link does the retrying.
func (t *Transport) buildDialOptions(peer string) []grpc.DialOption {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(t.config.PeerCredentials(peer)),
		grpc.WithStaticStreamWindowSize(streamWindowSize),
		grpc.WithStaticConnWindowSize(connectionWindowSize),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(apicodec.Proto{})),
		grpc.WithDisableRetry(),
		grpc.WithNoProxy(),
		grpc.WithIdleTimeout(0),
	}
	if !t.config.Radio {
		options = append(options, grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingTimeout}))
	}
	return options
}

package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// closeGracePeriod is how long a client's connection stays open after its identity
// becomes invalid, so that its streams can end with a status that gives the reason.
const closeGracePeriod = 2 * time.Second

func (a *Authenticator) currentCertificate() *tls.Certificate { return &a.snapshot.Load().Certificate }

// NewUnverifiedTLSConfig returns a server TLS configuration whose handshake accepts
// any client certificate, or none, so that the application protocol can report the
// reason for a rejection. The caller must then call [Authenticator.IdentifyTLS].
func (a *Authenticator) NewUnverifiedTLSConfig() *tls.Config {
	if a == nil {
		return nil
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return a.currentCertificate(), nil },
		ClientAuth:             tls.RequestClientCert, // a client that sends a certificate must still prove that it has the key
		SessionTicketsDisabled: true,
	}
}

// NewServerTLSConfig returns a server TLS configuration whose handshake accepts only valid
// client certificates. [Authenticator.IdentifyTLS] then returns the client's identity.
func (a *Authenticator) NewServerTLSConfig() *tls.Config {
	config := a.NewUnverifiedTLSConfig()
	if config != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			_, err := a.IdentifyTLS(&state)
			return err
		}
	}
	return config
}

// NewServerCredentials returns the transport credentials of the broker's gRPC server.
// A client that has an invalid certificate or exceeds its connection limit never
// reaches that server: each of its RPCs fails with a status that gives the reason.
func (a *Authenticator) NewServerCredentials() credentials.TransportCredentials {
	if a == nil {
		return insecure.NewCredentials()
	}
	return serverCredentials{credentials.NewTLS(a.NewUnverifiedTLSConfig()), a}
}

type serverCredentials struct {
	credentials.TransportCredentials
	authenticator *Authenticator
}

// authInfo is the [credentials.AuthInfo] of an accepted connection. It caches the identity across RPCs.
type authInfo struct {
	credentials.TLSInfo
	identity *Identity
}

func (c serverCredentials) Clone() credentials.TransportCredentials { return c }

func (c serverCredentials) ServerHandshake(rawConn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, tlsInfo, err := c.TransportCredentials.ServerHandshake(rawConn)
	if err != nil {
		return nil, nil, err
	}
	info := &authInfo{TLSInfo: tlsInfo.(credentials.TLSInfo)}
	var release func()
	id, err := c.authenticator.IdentifyTLS(&info.State)
	if err == nil {
		release, err = id.AcquireConnection()
	}
	if err != nil {
		c.authenticator.rejectionLog.logRejection(c.authenticator.logger, rawConn.RemoteAddr(), err)
		rejectConnection(conn, err)
		return nil, nil, credentials.ErrConnDispatched
	}
	info.identity = id
	return newWatchedConn(conn, id, release), info, nil
}

// NewPeerCredentials returns the transport credentials for dialing the broker named peerName, at any address.
func (a *Authenticator) NewPeerCredentials(peerName string) credentials.TransportCredentials {
	if a == nil {
		return insecure.NewCredentials()
	}
	config := pki.NewDialConfig(a.currentCertificate, func(state tls.ConnectionState) error {
		subject, err := a.snapshot.Load().TrustStore.Verify(state.PeerCertificates, x509.ExtKeyUsageServerAuth)
		if err != nil {
			return err
		}
		return subject.CheckBroker(peerName)
	})
	return peerCredentials{credentials.NewTLS(config), a}
}

type peerCredentials struct {
	credentials.TransportCredentials
	authenticator *Authenticator
}

func (c peerCredentials) Clone() credentials.TransportCredentials { return c }

func (c peerCredentials) ClientHandshake(ctx context.Context, target string, rawConn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, target, rawConn)
	if err != nil {
		if _, isRejection := errors.AsType[*pki.RejectionError](err); isRejection {
			c.authenticator.rejectionLog.logRejection(c.authenticator.logger, rawConn.RemoteAddr(), err)
		}
		return nil, nil, err
	}
	id, err := c.authenticator.verifyChain(info.(credentials.TLSInfo).State.PeerCertificates, x509.ExtKeyUsageServerAuth)
	if err != nil {
		_ = conn.Close()
		return nil, nil, errors.New(status.Convert(err).Message())
	}
	return newWatchedConn(conn, id, func() {}), info, nil
}

// watchedConn is a connection that closes itself when the remote identity becomes
// invalid, regardless of the RPCs that are running on it.
type watchedConn struct {
	net.Conn
	watcher identityWatcher
	release func()
}

// newWatchedConn wraps conn, whose remote end is id. Each Close calls release.
func newWatchedConn(conn net.Conn, id *Identity, release func()) net.Conn {
	c := &watchedConn{Conn: conn, release: release}
	closeDelay := closeGracePeriod
	if id.IsBroker() {
		closeDelay = 0 // a stream between brokers has no watcher of its own, so only closing the connection ends it
	}
	c.watcher.onInvalid = func(error) { time.AfterFunc(closeDelay, func() { _ = c.Close() }) }
	c.watcher.watchIdentity(id)
	return c
}

func (c *watchedConn) Close() error {
	c.watcher.stop()
	c.release()
	return c.Conn.Close()
}

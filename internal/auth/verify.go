package auth

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// IdentifyTLS returns the identity of the client of a TLS connection, or a status
// error with the reason for rejecting it. A nil state counts as a missing certificate.
func (a *Authenticator) IdentifyTLS(state *tls.ConnectionState) (*Identity, error) {
	if a == nil {
		return nil, nil
	}
	if state == nil {
		return a.verifyChain(nil, x509.ExtKeyUsageClientAuth)
	}
	return a.verifyChain(state.PeerCertificates, x509.ExtKeyUsageClientAuth)
}

// IdentifyCaller returns the identity of the caller of an RPC, or a status error. ctx must
// come from a gRPC server that uses [Authenticator.NewServerCredentials].
func (a *Authenticator) IdentifyCaller(ctx context.Context) (*Identity, error) {
	if caller, ok := peer.FromContext(ctx); ok && a != nil {
		if info, ok := caller.AuthInfo.(*authInfo); ok {
			return info.identity.reverify()
		}
	}
	return a.IdentifyTLS(nil)
}

// VerifyPeer returns a status error unless the caller of the RPC is the broker named claimedName.
func (a *Authenticator) VerifyPeer(ctx context.Context, claimedName string) error {
	id, err := a.IdentifyCaller(ctx)
	if err != nil || id == nil {
		return err
	}
	if claimedName == "" {
		return NewDeniedError("%q did not send a broker name", id.Name())
	}
	return convertToStatusError(id.subject.CheckBroker(claimedName))
}

// verifyChain verifies chain for keyUsage against the current snapshot. It returns status errors.
func (a *Authenticator) verifyChain(chain []*x509.Certificate, keyUsage x509.ExtKeyUsage) (*Identity, error) {
	id := &Identity{authenticator: a, snapshot: a.snapshot.Load(), chain: chain, keyUsage: keyUsage}
	var err error
	if id.subject, err = id.snapshot.TrustStore.Verify(chain, keyUsage); err != nil {
		return nil, convertToStatusError(err)
	}
	var publishErr, subscribeErr error
	id.publishPatterns, publishErr = parsePatterns(id.subject.Rights.Publish)
	id.subscribePatterns, subscribeErr = parsePatterns(id.subject.Rights.Subscribe)
	if err := errors.Join(publishErr, subscribeErr); err != nil {
		return nil, NewDeniedError("the rights in the certificate of %q are invalid: %v", id.Name(), err)
	}
	return id, nil
}

// convertToStatusError gives an error from package pki the code PermissionDenied or Unauthenticated.
func convertToStatusError(err error) error {
	if err == nil {
		return nil
	}
	if rejection, ok := errors.AsType[*pki.RejectionError](err); ok && rejection.Reason == pki.ReasonDenied {
		return status.Error(codes.PermissionDenied, err.Error())
	}
	return status.Error(codes.Unauthenticated, err.Error())
}

// reverify returns the identity that id.chain has under the current snapshot. The
// result is cached until the snapshot is replaced or the certificate expires.
func (id *Identity) reverify() (*Identity, error) {
	cached := cmp.Or(id.reverified.Load(), id)
	if cached.snapshot == id.authenticator.snapshot.Load() && !time.Now().After(cached.subject.Expires) {
		return cached, nil
	}
	current, err := id.authenticator.verifyChain(id.chain, id.keyUsage)
	if err == nil {
		id.reverified.Store(current)
	}
	return current, err
}

// reverifySamePermissions is like reverify, but also fails if the current permissions differ from those of id.
func (id *Identity) reverifySamePermissions() (*Identity, error) {
	current, err := id.reverify()
	if err == nil && !haveSamePermissions(current.subject.Rights, id.subject.Rights) {
		return nil, NewDeniedError("the rights of %q have changed; reconnect to use the new rights", id.Name())
	}
	return current, err
}

// haveSamePermissions compares a and b without their limits, because a new limit
// applies to open streams without ending them.
func haveSamePermissions(a, b pki.Rights) bool {
	return a.Role == b.Role && a.Filter == b.Filter && slices.Equal(a.Publish, b.Publish) && slices.Equal(a.Subscribe, b.Subscribe)
}

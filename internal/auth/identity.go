package auth

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/match"
)

// Identity is the verified subject of a certificate. Its permissions are fixed at the time of verification.
type Identity struct {
	subject           pki.Subject
	publishPatterns   []match.Pattern
	subscribePatterns []match.Pattern

	authenticator *Authenticator
	snapshot      *snapshot // the credentials against which chain was verified
	chain         []*x509.Certificate
	keyUsage      x509.ExtKeyUsage
	reverified    atomic.Pointer[Identity] // the result of the most recent verification of chain, or nil
}

// ValidateRights returns an error if a pattern or the filter in rights does not parse.
func ValidateRights(rights pki.Rights) error {
	if _, err := parsePatterns(slices.Concat(rights.Publish, rights.Subscribe)); err != nil {
		return err
	}
	if _, err := fuzzy.Compile(rights.Filter, fuzzy.Options{}); err != nil {
		return fmt.Errorf("invalid filter: %w", err)
	}
	return nil
}

func parsePatterns(texts []string) ([]match.Pattern, error) {
	patterns := make([]match.Pattern, len(texts))
	for i, text := range texts {
		var err error
		if patterns[i], err = match.ParsePattern(text); err != nil {
			return nil, err
		}
	}
	return patterns, nil
}

// NewDeniedError returns a status error with code PermissionDenied and the formatted message.
func NewDeniedError(format string, args ...any) error {
	return status.Errorf(codes.PermissionDenied, string(pki.ReasonDenied)+": "+format, args...)
}

// Name returns the common name in the certificate, or "" if id is nil.
func (id *Identity) Name() string {
	if id == nil {
		return ""
	}
	return id.subject.Name
}

// IsBroker reports whether the identity may join the cluster.
func (id *Identity) IsBroker() bool { return id == nil || id.subject.Rights.Role == pki.RoleBroker }

// IsAdmin reports whether the identity may use every event type, and manage the
// broker and other identities' subscriptions.
func (id *Identity) IsAdmin() bool { return id == nil || id.subject.Rights.IsUnrestricted() }

// CanMonitor reports whether the identity may read statistics that cover every event type.
func (id *Identity) CanMonitor() bool {
	return id.IsAdmin() || id.subject.Rights.Role == pki.RoleMonitor
}

// AuthorizePublish returns a status error unless the identity may publish events of eventType.
func (id *Identity) AuthorizePublish(eventType string) error {
	if id.IsAdmin() || matchesAny(id.publishPatterns, eventType) {
		return nil
	}
	return NewDeniedError("%q may not publish %q; it may publish %s", id.Name(), eventType, formatPatterns(id.subject.Rights.Publish))
}

// AuthorizeSubscribe returns a status error unless the identity may receive at least one
// event type that pattern matches. The caller must still exclude the other types.
func (id *Identity) AuthorizeSubscribe(pattern match.Pattern) error {
	if id.IsAdmin() || slices.ContainsFunc(id.subscribePatterns, pattern.Overlaps) {
		return nil
	}
	return NewDeniedError("%q may not subscribe to %q; it may subscribe to %s", id.Name(), pattern.String(), formatPatterns(id.subject.Rights.Subscribe))
}

// CanReceive reports whether the identity may receive events of eventType, or metadata about that type.
func (id *Identity) CanReceive(eventType string) bool {
	return id.IsAdmin() || matchesAny(id.subscribePatterns, eventType)
}

// AllowedPatterns returns the patterns of the event types that the identity may receive.
// A nil result means all types, and an empty non-nil result means none.
func (id *Identity) AllowedPatterns() []string {
	if id.IsAdmin() {
		return nil
	}
	return append([]string{}, id.subject.Rights.Subscribe...)
}

// Filter returns the filter that every event delivered to the identity must match, or "".
func (id *Identity) Filter() string {
	if id == nil {
		return ""
	}
	return id.subject.Rights.Filter
}

func matchesAny(patterns []match.Pattern, eventType string) bool {
	return slices.ContainsFunc(patterns, func(p match.Pattern) bool { return p.Matches(eventType) })
}

func formatPatterns(patterns []string) string {
	if len(patterns) == 0 {
		return "nothing"
	}
	return strings.Join(patterns, ", ")
}

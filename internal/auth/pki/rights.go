package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/fieldcast/fieldcast/internal/base/strictyaml"
)

// Role determines which operations an identity may perform besides publishing and subscribing.
type Role string

// The roles. Admins and brokers may publish and subscribe to every event type.
const (
	RoleClient  Role = "client"  // has only the patterns listed in its rights
	RoleMonitor Role = "monitor" // a client that may also read a broker's statistics
	RoleAdmin   Role = "admin"   // may also manage brokers and other identities' subscriptions
	RoleBroker  Role = "broker"  // may also join the cluster
)

// Rights are the permissions and limits of one identity.
type Rights struct {
	Role      Role     `yaml:"role"`      // empty means [Client]
	Publish   []string `yaml:"publish"`   // event type patterns
	Subscribe []string `yaml:"subscribe"` // event type patterns
	Filter    string   `yaml:"filter"`    // every event delivered to the identity must also match this filter
	Limits    Limits   `yaml:"limits"`
}

// Limits are one identity's quotas at one broker. Zero selects the broker's default.
type Limits struct {
	Connections   int `yaml:"connections"`
	Subscriptions int `yaml:"subscriptions"`
	Rate          int `yaml:"rate"` // events published per second
}

// fieldsByKey maps each limit's key in a rights URI to its field.
func (l *Limits) fieldsByKey() map[string]*int {
	return map[string]*int{"connections": &l.Connections, "subscriptions": &l.Subscriptions, "rate": &l.Rate}
}

func (l Limits) validate() error {
	if min(l.Connections, l.Subscriptions, l.Rate) < 0 {
		return fmt.Errorf("a limit is negative (connections %d, subscriptions %d, rate %d); make it positive, or 0 for the default",
			l.Connections, l.Subscriptions, l.Rate)
	}
	return nil
}

// IsUnrestricted reports whether the role alone grants access to every event type.
func (r Rights) IsUnrestricted() bool { return r.Role == RoleAdmin || r.Role == RoleBroker }

// validate checks the role and the limits. It does not parse the patterns or the filter.
func (r Rights) validate() error {
	switch {
	case !slices.Contains([]Role{"", RoleClient, RoleMonitor, RoleAdmin, RoleBroker}, r.Role):
		return fmt.Errorf("%q is not a role; use client, monitor, admin or broker", r.Role)
	case r.IsUnrestricted() && (len(r.Publish) > 0 || len(r.Subscribe) > 0 || r.Filter != ""):
		return fmt.Errorf("role %s covers every type and cannot be restricted by publish, subscribe or filter; use role client", r.Role)
	}
	return r.Limits.validate()
}

// rightsURIScheme is the scheme of the URI that encodes a certificate's rights,
// as in fieldcast:client?publish=track.*. The URI is a subject alternative name,
// because any CA software can write one of those.
const rightsURIScheme = "fieldcast"

// maxRightsURIBytes keeps a certificate within the handshake size that TLS libraries accept.
const maxRightsURIBytes = 48 << 10

func (r Rights) encodeURI() *url.URL {
	query := url.Values{"publish": r.Publish, "subscribe": r.Subscribe}
	if r.Filter != "" {
		query.Set("filter", r.Filter)
	}
	for key, limit := range r.Limits.fieldsByKey() {
		if *limit != 0 {
			query.Set(key, strconv.Itoa(*limit))
		}
	}
	if r.Role == "" {
		r.Role = RoleClient
	}
	return &url.URL{Scheme: rightsURIScheme, Opaque: string(r.Role), RawQuery: query.Encode()}
}

// parseRightsURI rejects unknown keys, because ignoring one could drop a restriction.
func parseRightsURI(uri *url.URL) (Rights, error) {
	query, err := url.ParseQuery(uri.RawQuery)
	if err != nil {
		return Rights{}, err
	}
	if uri.Opaque == "" || uri.Fragment != "" {
		return Rights{}, errors.New("the URI must have the form fieldcast:ROLE?key=value&key=value")
	}
	r := Rights{Role: Role(uri.Opaque)}
	for key, values := range query {
		switch limit := r.Limits.fieldsByKey()[key]; {
		case key == "publish":
			r.Publish = values
		case key == "subscribe":
			r.Subscribe = values
		case len(values) > 1:
			return Rights{}, fmt.Errorf("key %q appears more than once", key)
		case key == "filter":
			r.Filter = values[0]
		case limit != nil:
			if *limit, err = strconv.Atoi(values[0]); err != nil {
				return Rights{}, fmt.Errorf("%s is %q, not an integer", key, values[0])
			}
		default:
			return Rights{}, fmt.Errorf("key %q is not a known right", key)
		}
	}
	return r, r.validate()
}

// extractRights returns the rights embedded in cert, or zero Rights if it has no rights URI.
func extractRights(cert *x509.Certificate) (rights Rights, err error) {
	found := false
	for _, uri := range cert.URIs {
		if uri.Scheme != rightsURIScheme {
			continue
		}
		if found {
			return Rights{}, fmt.Errorf("the certificate has more than one %s: URI", rightsURIScheme)
		}
		found = true
		if rights, err = parseRightsURI(uri); err != nil {
			break
		}
	}
	return rights, err
}

// Policy is the contents of a rights file.
type Policy struct {
	// Limits applies to identities that have no limits of their own.
	Limits Limits `yaml:"limits"`
	// Identities maps a common name to rights that replace those in its certificate.
	Identities map[string]Rights `yaml:"identities"`
}

// readPolicy reads [RightsFile] in dir. A missing file gives an empty Policy.
func readPolicy(dir string) (policy Policy, err error) {
	data, err := readOptionalFile(dir, RightsFile)
	if err != nil {
		return policy, err
	}
	err = strictyaml.Unmarshal(data, &policy)
	err = errors.Join(err, policy.Limits.validate())
	for name, rights := range policy.Identities {
		if rightsErr := rights.validate(); rightsErr != nil {
			err = errors.Join(err, fmt.Errorf("%q: %w", name, rightsErr))
		}
	}
	if err != nil {
		return policy, fmt.Errorf("reading %s: %w", filepath.Join(dir, RightsFile), err)
	}
	return policy, nil
}

package broker

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/mesh/xortree"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/telemetry"
)

// Config describes one broker. A zero field selects its default.
type Config struct {
	// Name must be unique in the cluster. It defaults to the name in the certificate, or else to the host name.
	Name string
	// Listen is the gRPC address, for clients and peers. Port 0 selects a free port.
	Listen string
	// Gossip is the address for the membership protocol, on TCP and UDP. Port 0 selects a free port.
	Gossip string
	// Advertise is the address at which peers reach Listen, if that differs: HOST or HOST:PORT.
	Advertise string
	// AdvertiseGossip is the address at which peers reach Gossip, if its host is not Advertise's: HOST or HOST:PORT.
	AdvertiseGossip string
	// Join lists the gossip addresses of other brokers. They are retried until they respond.
	Join []string
	// Data is the directory for backlogs, durable subscriptions and current state.
	// It defaults to [DefaultData] of Name.
	Data string
	// Site is the same for all brokers on one fast local network.
	Site string
	// Certs is a directory created by `broker certs issue`. With it, every connection uses mutual TLS.
	Certs string
	// Catalog describes event types, in YAML.
	Catalog []byte
	// CatalogName is the catalog's name in error messages.
	CatalogName string
	// Insecure allows addresses other than loopback without Certs.
	Insecure bool
	// NoRelay keeps other brokers from sending their events through this one.
	NoRelay bool
	// Radio configures gossip and links for a low rate and a long delay.
	Radio bool

	// MemoryBytes and DiskBytes limit all backlogs together.
	MemoryBytes, DiskBytes int64
	// StateBytes limits the current state, which is the newest event of each key.
	StateBytes int64
	// Hold is the retention time of the events for an unreachable broker.
	Hold   time.Duration
	Limits Limits

	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// Version is reported in the statistics.
	Version string
	// Telemetry, unless nil, receives metrics and spans.
	Telemetry *telemetry.Telemetry

	// Cut divides the destinations of a relay tree into domains. By default each parent has three children.
	Cut xortree.DomainSizeFunc
	// Route, unless nil, maps a peer's advertised address to the address to dial, such as a proxy's.
	Route func(peer, address string) string
}

// Limits applies to clients' requests. A request that exceeds a limit gets an error that names it.
type Limits struct {
	Event  event.Limits
	Filter fuzzy.Limits
	// Subscriptions is the limit for one connection.
	Subscriptions int
}

// The defaults of Config and Limits.
const (
	DefaultListen        = "127.0.0.1:7420"
	DefaultGossip        = "127.0.0.1:7946"
	DefaultMemoryBytes   = node.DefaultMemoryBytes
	DefaultDiskBytes     = node.DefaultDiskBytes
	DefaultHold          = node.DefaultRetention
	DefaultSubscriptions = 100_000
)

const maxNameBytes = 128

// DefaultData returns the default data directory of the broker with a name:
// fieldcast/NAME under $XDG_STATE_HOME, or else under ~/.local/state.
func DefaultData(name string) (string, error) {
	stateHome := os.Getenv("XDG_STATE_HOME")
	if stateHome == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("there is no default data directory (%w); set one with --data", err)
		}
		stateHome = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(stateHome, "fieldcast", name), nil
}

// applyDefaults sets the zero fields, and validates the result. certificateName is the name in the broker's certificate, or "".
func (c *Config) applyDefaults(certificateName string) (err error) {
	if certificateName != "" && c.Name != "" && c.Name != certificateName {
		return fmt.Errorf("the broker is named %q but its certificate is for %q; omit --name, or issue another certificate", c.Name, certificateName)
	}
	c.Name = cmp.Or(c.Name, certificateName)
	if c.Name == "" {
		if c.Name, err = os.Hostname(); err != nil {
			return fmt.Errorf("cannot get the host name (%w); set the broker's name with --name", err)
		}
	}
	c.Listen, c.Gossip = cmp.Or(c.Listen, DefaultListen), cmp.Or(c.Gossip, DefaultGossip)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.CatalogName = cmp.Or(c.CatalogName, "the catalog")
	if min(c.MemoryBytes, c.DiskBytes, c.StateBytes, int64(c.Hold)) < 0 {
		return fmt.Errorf("a limit is negative (memory %d, disk %d, state %d, hold %v); make it positive, or 0 for the default",
			c.MemoryBytes, c.DiskBytes, c.StateBytes, c.Hold)
	}
	if err := cmp.Or(checkName("name", c.Name), checkName("site", c.Site), c.Limits.applyDefaults(),
		c.checkBindAddress("--listen", c.Listen), c.checkBindAddress("--gossip", c.Gossip),
		checkAdvertisedAddress(c.Advertise), checkAdvertisedAddress(c.AdvertiseGossip)); err != nil {
		return err
	}
	if c.Data == "" {
		c.Data, err = DefaultData(c.Name)
	}
	return err
}

func (l *Limits) applyDefaults() error {
	for _, limit := range []struct {
		name         string
		value        *int
		defaultValue int
	}{
		{"event size", &l.Event.Bytes, event.DefaultLimits.Bytes},
		{"attributes", &l.Event.Attributes, event.DefaultLimits.Attributes},
		{"name size", &l.Event.NameBytes, event.DefaultLimits.NameBytes},
		{"filter size", &l.Filter.Bytes, fuzzy.DefaultLimits.Bytes},
		{"filter values", &l.Filter.Values, fuzzy.DefaultLimits.Values},
		{"subscriptions", &l.Subscriptions, DefaultSubscriptions},
	} {
		*limit.value = cmp.Or(*limit.value, limit.defaultValue)
		if *limit.value < 0 {
			return fmt.Errorf("the limit on %s is %d; make it positive, or 0 for the default", limit.name, *limit.value)
		}
	}
	if l.Event.Bytes > client.MaxEventBytes {
		return fmt.Errorf("the limit on event size is %d bytes; make it at most %d", l.Event.Bytes, client.MaxEventBytes)
	}
	return nil
}

// checkName accepts a value that is safe in a path, a log and a comma-separated list. field names it in the error.
func checkName(field, value string) error {
	isUnsafe := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(`/\,`, r) }
	if len(value) > maxNameBytes || !utf8.ValidString(value) || strings.HasPrefix(value, ".") || strings.ContainsFunc(value, isUnsafe) {
		return fmt.Errorf("the %s %.40q is not valid; use up to %d printable bytes with no slash, comma or leading dot", field, value, maxNameBytes)
	}
	return nil
}

func (c *Config) checkBindAddress(flag, address string) error {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return fmt.Errorf("%s %q is not a usable HOST:PORT: %w", flag, address, err)
	}
	if !resolved.IP.IsLoopback() && c.Certs == "" && !c.Insecure {
		return fmt.Errorf("%s %s is not loopback, and without certificates anyone who reaches it can do anything; give --certs, or --insecure on a network you trust", flag, address)
	}
	return nil
}

func checkAdvertisedAddress(address string) error {
	host, port := splitAddress(address)
	if ip, _ := netip.ParseAddr(host); address != "" && (host == "" || ip.IsUnspecified()) {
		return fmt.Errorf("cannot advertise %s, which no peer can dial; give an address or name at which they reach this broker", address)
	}
	if n, err := strconv.ParseUint(port, 10, 16); port != "" && (err != nil || n == 0) {
		return fmt.Errorf("cannot advertise %s; give a port from 1 to 65535, or only the host", address)
	}
	return nil
}

// splitAddress parses HOST:PORT, or HOST with an empty port.
func splitAddress(address string) (host, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return strings.Trim(address, "[]"), ""
	}
	return host, port
}

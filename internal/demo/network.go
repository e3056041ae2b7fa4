package demo

import (
	"time"

	"github.com/fieldcast/fieldcast/internal/daemon"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
)

// radioBroker is reachable only over the radio link.
const radioBroker = "valley"

// The bandwidth and one-way delay of the links between sites.
var (
	wiredShape = netsim.Shape{BitsPerSecond: 10e6, Delay: 6 * time.Millisecond}
	radioShape = netsim.Shape{BitsPerSecond: 128e3, Delay: 150 * time.Millisecond}
)

// simulatedNetwork proxies the gRPC connections between brokers. Gossip bypasses it.
type simulatedNetwork struct{ netsim.Mesh }

// formatEndpointName returns the netsim host name of brokerName's end of its link to
// peerName. Each end is a separate host, so that links do not share bandwidth.
func formatEndpointName(brokerName, peerName string) string { return brokerName + " to " + peerName }

// configureRouting makes the broker of config dial its peers through n.
func (n *simulatedNetwork) configureRouting(config *daemon.Config) {
	name := config.Broker.Name
	config.Broker.Route = func(peer, address string) string {
		proxyAddr, err := n.GetProxyAddress(formatEndpointName(name, peer), formatEndpointName(peer, name), address)
		if err != nil {
			config.Broker.Logger.Error("cannot simulate a link", "peer", peer, "error", err)
		}
		return proxyAddr
	}
}

// configureLinks sets the shape of both directions of every link between sites.
// It disconnects the radio link unless isRadioUp.
func (n *simulatedNetwork) configureLinks(isRadioUp bool) {
	for _, from := range brokerSpecs {
		for _, to := range brokerSpecs {
			if from.site == to.site {
				continue
			}
			line := n.Uplink(formatEndpointName(from.name, to.name))
			switch isRadio := from.name == radioBroker || to.name == radioBroker; {
			case !isRadio:
				line.SetShape(wiredShape)
			case isRadioUp:
				line.SetShape(radioShape)
				line.Unblock()
			default:
				line.Block()
			}
		}
	}
}

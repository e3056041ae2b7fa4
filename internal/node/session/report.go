package session

import (
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// A link knows sooner than an origin's timer whether a packet was dropped, or is only slow.
// The broker that owns the link reports either case to the packet's origin, which may be itself.

// ReportDropped notifies the origin of a packet that one of this broker's links could not send it.
func (m *Manager) ReportDropped(now monotonic.Time, packet link.Packet) {
	if packet.HasEventsOrLoss() {
		m.sendReport(now, packet.GetOrigin(), packet.GetPriority(), &peerpb.Report{Brokers: mesh.ListDestinations(packet), Dropped: true})
	}
}

// ReportInTransit notifies origin that its packets for destinations are still crossing one of this broker's links,
// which postpones their retransmission. A priority of event.Priorities stands for control messages.
func (m *Manager) ReportInTransit(now monotonic.Time, origin string, priority uint32, destinations []string) {
	m.sendReport(now, origin, priority, &peerpb.Report{Brokers: destinations})
}

func (m *Manager) sendReport(now monotonic.Time, origin string, priority uint32, report *peerpb.Report) {
	if origin == m.config.Router.Name() {
		m.handleReport(now, priority, report)
	} else if s := m.byName[origin]; s != nil && s.IsReachable() {
		s.sendThrough(s.path.NextHop(), link.Packet{Envelope: &peerpb.Envelope{Priority: priority, Body: &peerpb.Envelope_Report{Report: report}}})
	}
}

func (m *Manager) handleReport(now monotonic.Time, priority uint32, report *peerpb.Report) {
	for _, name := range report.GetBrokers() {
		switch s := m.byName[name]; {
		case s == nil:
		case priority >= event.Priorities:
			s.control.timerStart = now
		case !report.GetDropped():
			s.window.streams[priority].timerStart = now
		default:
			// Backdate the timer to expire within two RTTs, which lets earlier packets be acknowledged first.
			s.path.RecordLoss(now)
			s.window.streams[priority].timerStart = min(now, now+2*s.window.congestion.SmoothedRTT()-s.computeAckTimeout())
		}
	}
}

package session

import (
	"testing"

	"github.com/fieldcast/fieldcast/internal/peerpb"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func TestReorderedPacketsAreAcceptedInOrder(t *testing.T) {
	p := newConnectedPair(t)
	published := p.a.publish(4)
	packets := p.a.takePackets()
	p.b.receivePackets(packets[3], packets[1], packets[2], packets[1])
	expectElements(t, "received without the first packet", p.b.sequences)
	p.b.receivePackets(packets[0])
	expectElements(t, "received", p.b.sequences, published...)
	p.exchangePackets()
	expectEqual(t, "IsDrained", p.a.manager.IsDrained(), true)
	expectEqual(t, "BytesInFlight", p.a.BytesInFlight(0), 0)
}

func TestTimeoutRetransmitsFromTheLastAcknowledgement(t *testing.T) {
	p := newConnectedPair(t)
	published := p.a.publish(3)
	p.b.receivePackets(p.a.takePackets()[0])
	p.exchangePackets()
	p.advanceTime(ackTimeout)
	expectEqual(t, "packets before the timeout", len(p.a.takePackets()), 0)
	p.advanceTime(1)
	p.exchangePackets()
	expectElements(t, "received", p.b.sequences, published...)
	stats := &pb.StatsResponse{Backlog: new(pb.Backlog)}
	p.a.manager.AddStats(p.now, stats)
	expectEqual(t, "Retransmitted", stats.GetRetransmitted(), 2)
}

func TestControlMessagesAreRetransmittedAndAcceptedOnceInOrder(t *testing.T) {
	p := newConnectedPair(t)
	for range 3 {
		p.a.QueueControl(new(peerpb.Control))
	}
	packets := p.a.takePackets()
	p.b.receivePackets(packets[0], packets[2], packets[0])
	expectElements(t, "control messages before the timeout", p.b.controls, 1)
	p.advanceTime(ackTimeout + 1)
	p.exchangePackets()
	expectElements(t, "control messages", p.b.controls, 1, 2, 3)
	expectEqual(t, "IsDrained", p.a.manager.IsDrained(), true)
}

func TestSyncedEventsAndTheirSuccessorsAreAcknowledgedOnlyAfterTheWrite(t *testing.T) {
	p := newConnectedPair(t)
	var published []uint64
	for _, sync := range []bool{false, true, false} {
		p.b.syncsEvents = sync
		published = append(published, p.a.publish(1)...)
		p.exchangePackets()
	}
	expectEqual(t, "Acked before the write", p.a.Outbox().Position(testPriority).Acked, published[0])
	p.b.writeJournal()
	p.exchangePackets()
	expectEqual(t, "Acked after the write", p.a.Outbox().Position(testPriority).Acked, published[2])
}

func TestSyncedEventsAreNotAcceptedAgainAfterACrash(t *testing.T) {
	p := newConnectedPair(t)
	p.b.syncsEvents = true
	published := p.a.publish(2)
	p.b.receivePackets(p.a.takePackets()...)
	p.b.writeJournal()
	p.b.restart() // before the acknowledgement is sent
	p.exchangePackets()
	expectElements(t, "received", p.b.sequences, published...)
	expectEqual(t, "IsDrained", p.a.manager.IsDrained(), true)
}

func TestUnsyncedAckDoesNotApplyToAWipedPeer(t *testing.T) {
	p := newConnectedPair(t)
	p.b.syncsEvents = true
	p.a.publish(3)
	p.exchangePackets()
	p.a.startOnNewDisk(3, 300)
	p.exchangePackets()
	p.a.publish(1)
	p.a.takePackets() // lost
	p.b.writeJournal()
	p.exchangePackets()
	expectEqual(t, "IsDrained", p.a.manager.IsDrained(), false)
}

func TestLinkReportsPostponeOrAdvanceRetransmission(t *testing.T) {
	p := newConnectedPair(t)
	p.a.publish(1)
	packet := p.a.takePackets()[0]
	p.advanceTime(ackTimeout)
	p.a.manager.ReportInTransit(p.now, "a", uint32(testPriority), []string{"b"})
	p.advanceTime(ackTimeout / 2)
	expectEqual(t, "packets after ReportInTransit", len(p.a.takePackets()), 0)
	p.a.manager.ReportDropped(p.now, packet)
	p.advanceTime(1)
	expectEqual(t, "packets after ReportDropped", len(p.a.takePackets()), 1)
}

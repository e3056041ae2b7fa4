package session

import (
	"testing"

	"github.com/fieldcast/fieldcast/internal/mesh"
	"github.com/fieldcast/fieldcast/internal/peerpb"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
)

func TestHandshakeEstablishesBothEnds(t *testing.T) {
	p := newPair(t)
	expectEqual(t, "initial state", p.a.State(), StateHandshaking)
	p.b.receivePackets(p.a.takePackets()...)
	expectEqual(t, "state after a Hello that is not a reply", p.b.State(), StateUnreachable)
	p.exchangePackets()
	for _, b := range []*broker{p.a, p.b} {
		expectEqual(t, "state of "+b.name, b.State(), StateEstablished)
		expectElements(t, "epoch changes of "+b.name, b.epochChanges, SessionStarted)
	}
	expectEqual(t, "session id", p.a.ID(), p.b.ID())
}

func TestSessionContinuesAfterADisconnection(t *testing.T) {
	for name, disconnect := range map[string]func(p *pair){
		"link down": func(p *pair) { p.a.manager.HandleLinkDown(p.now, "b") },
		"dead in gossip": func(p *pair) {
			p.a.HandleGossip(p.now, PeerInfo{}, p.b.config.StorageID, true)
			p.a.HandleGossip(p.now, PeerInfo{}, p.b.config.StorageID, false)
		},
		"two timeouts": func(p *pair) {
			p.advanceTime(ackTimeout + 1)
			p.a.takePackets()
			p.advanceTime(2*ackTimeout + 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newConnectedPair(t)
			published := p.a.publish(2)
			p.a.takePackets() // lost
			disconnect(p)
			expectEqual(t, "state", p.a.State(), StateUnreachable)
			p.exchangePackets()
			expectEqual(t, "state after a probe", p.a.State(), StateEstablished)
			expectElements(t, "received", p.b.sequences, published...)
			expectElements(t, "epoch changes", p.b.epochChanges)
		})
	}
}

func TestPeerIsPresumedDownSoonerWithEvidenceOfFailure(t *testing.T) {
	p := newConnectedPair(t)
	p.a.HandleGossip(p.now, PeerInfo{}, p.b.config.StorageID, true)
	p.a.manager.HandleLinkDown(p.now, "b")
	expectEqual(t, "IsPresumedDown while gossip says alive", p.a.IsPresumedDown(p.now+3*ackTimeout), false)
	expectEqual(t, "IsPresumedDown after ReadyTimeout", p.a.IsPresumedDown(p.now+mesh.WiredTimers.ReadyTimeout), true)
	p.a.manager.HandleLinkDown(p.now, "b")
	expectEqual(t, "IsPresumedDown after a failed dial", p.a.IsPresumedDown(p.now+3*ackTimeout), true)
}

func TestShutdownNoticeLeadsToStoppedUntilTheNextIncarnation(t *testing.T) {
	p := newConnectedPair(t)
	p.b.manager.AnnounceShutdown()
	expectEqual(t, "IsDrained before the acknowledgement", p.b.manager.IsDrained(), false)
	p.exchangePackets()
	noticeAt := p.now
	expectEqual(t, "IsDrained", p.b.manager.IsDrained(), true)
	expectEqual(t, "state after the notice", p.a.State(), StateShuttingDown)
	p.a.manager.HandleLinkDown(p.now, "b")
	expectEqual(t, "state without a link", p.a.State(), StateStopped)
	expectEqual(t, "IsPresumedDown", p.a.IsPresumedDown(p.now), true)

	p.advanceTime(ackTimeout)
	p.b.restart()
	p.exchangePackets()
	expectEqual(t, "state after the restart", p.a.State(), StateEstablished)
	expectEqual(t, "PreviousShutdownAt", p.a.PreviousShutdownAt(), noticeAt)
}

func TestPeerRestartKeepsEventsAndDiscardsControlMessages(t *testing.T) {
	p := newConnectedPair(t)
	p.b.writeJournal()
	published := p.a.publish(2)
	p.a.QueueControl(new(peerpb.Control))
	oldPackets := p.a.takePackets()
	p.b.restart()
	expectEqual(t, "state after Open", p.b.State(), StateHandshaking)
	p.exchangePackets()
	p.b.receivePackets(oldPackets...)
	expectElements(t, "epoch changes", p.a.epochChanges, SessionStarted)
	expectElements(t, "received", p.b.sequences, published...)
	expectElements(t, "control messages", p.b.controls)
}

func TestPeerWipeDropsTheBacklogAndResetsTheReceivedSequence(t *testing.T) {
	p := newConnectedPair(t)
	p.b.publish(3)
	p.exchangePackets()
	p.a.publish(2)
	p.a.takePackets() // lost
	p.a.sequences = nil
	p.b.startOnNewDisk(3, 300)
	published := p.b.publish(1) // with a sequence number that the previous incarnation has used
	p.exchangePackets()
	expectElements(t, "epoch changes", p.a.epochChanges, PeerWiped)
	expectEqual(t, "dropped events", p.a.Outbox().MeasureBacklog(p.now).GetDropped()[outbox.ReasonWiped], 2)
	expectElements(t, "received by the wiped peer", p.b.sequences)
	expectElements(t, "received from the wiped peer", p.a.sequences, published...)
}

func TestWipedBrokerRaisesItsEpochAboveTheKnownOne(t *testing.T) {
	p := newConnectedPair(t)
	knownEpoch := p.b.manager.Epoch()
	p.b.startOnNewDisk(3, knownEpoch-50)
	p.exchangePackets()
	if actual := p.b.manager.Epoch(); actual <= knownEpoch {
		t.Errorf("Epoch = %d, expected more than %d", actual, knownEpoch)
	}
	expectElements(t, "epoch changes", p.a.epochChanges, EpochOutdated, PeerWiped)
	expectElements(t, "states", []State{p.a.State(), p.b.State()}, StateEstablished, StateEstablished)
}

func TestDelayedHelloOfAnEarlierIncarnationIsIgnored(t *testing.T) {
	p := newPair(t)
	oldHello := p.b.takePackets()
	p.b.restart()
	p.exchangePackets()
	p.a.receivePackets(oldHello...)
	expectElements(t, "epoch changes", p.a.epochChanges, SessionStarted, EpochOutdated)
	expectEqual(t, "state", p.a.State(), StateEstablished)
}

func TestForgottenPeerGetsALossMarkerWhenItReturns(t *testing.T) {
	p := newConnectedPair(t)
	p.a.manager.HandleLinkDown(p.now, "b")
	p.a.publish(2)
	expectEqual(t, "IsRetentionExpired at the limit", p.a.IsRetentionExpired(p.now+testRetention), false)
	p.advanceTime(testRetention + 1)
	expectEqual(t, "IsRetentionExpired", p.a.IsRetentionExpired(p.now), true)
	expectEqual(t, "Forget", p.a.Forget(p.now), 2)
	p.a.writeJournal()
	p.a.restart()
	expectEqual(t, "state after a restart", p.a.State(), StateForgotten)
	expectElements(t, "ListPeers", p.a.manager.ListPeers())
	expectEqual(t, "number of probes", len(p.a.takePackets()), 0)

	p.a.manager.HandleLinkUp(p.now, "b")
	p.exchangePackets()
	p.a.writeJournal()
	p.exchangePackets()
	expectEqual(t, "state after its return", p.a.State(), StateEstablished)
	expectElements(t, "loss markers", p.b.lossReasons, outbox.ReasonForgotten)
	expectElements(t, "received", p.b.sequences)
}

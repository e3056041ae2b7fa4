package sim

// This file is the adapter to package node. No other file imports that package or its parts.

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/session"
	nodesubscriber "github.com/fieldcast/fieldcast/internal/node/subscriber"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/storage/outbox"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const tickInterval = node.TickInterval

type (
	// publishMatcher matches the requests of one publisher connection.
	publishMatcher = node.Matcher
	// subscriptionReader is one connection to a subscription.
	subscriptionReader = nodesubscriber.Reader
	// cursor is a subscriber's position in each priority queue and in the snapshot.
	cursor = [nodesubscriber.CursorLength]uint64
	// diskRead is a read that the node has requested.
	diskRead = outbox.Read
)

// nodeState is a broker's state for one incarnation. It is zero while the broker is down.
type nodeState struct {
	node           *node.Node
	receiveMatcher *node.Matcher
	members        map[*broker]node.Member // as last reported to the node

	// The clients to which the node's effects go.
	subscribersByReader map[*subscriptionReader]*subscriber
	onPublishReply      map[uint64]func(*pb.PublishResponse) // by request id
	onUpdateConfirmed   map[uint64]func()                    // by request id
	lastRequestID       uint64
}

func (b *broker) isRunning() bool { return b.node != nil }

// monotonicTime returns the node's clock. The broker must be running.
func (b *broker) monotonicTime() monotonic.Time { return b.node.StartedAt() + b.now - b.startedAt }

// openNode loads the node from the broker's disk, and performs its first write synchronously.
func (b *broker) openNode() {
	config := node.Config{
		Name: b.name, Site: b.options.site, IsJoining: b.options.joining, Radio: b.options.radio, WallTime: b.wallTime(),
		ScanStepBytes: b.options.scanStepBytes, MemoryBytes: b.options.memoryBytes, DiskBytes: b.options.diskBytes,
	}
	binary.LittleEndian.PutUint64(config.RandomSeed[:], b.random.Uint64())
	n, err := node.Open(config, b.disk)
	if err != nil {
		panic(err)
	}
	b.nodeState = nodeState{
		node: n, receiveMatcher: n.NewMatcher(), members: map[*broker]node.Member{}, subscribersByReader: map[*subscriptionReader]*subscriber{},
		onPublishReply: map[uint64]func(*pb.PublishResponse){}, onUpdateConfirmed: map[uint64]func(){},
	}
	for _, member := range n.ListPeers() {
		if member.Address != "" {
			b.setAddress(b.brokersByName[member.Name])
		}
	}
	b.disk.Write(b.takeWrites())
	b.reportWritten(nil)
}

// callNode runs call and applies the node's effects. It does nothing while the broker is down.
func (b *broker) callNode(call func(now monotonic.Time)) {
	if b.isRunning() {
		call(b.monotonicTime())
		b.applyEffects()
	}
}

func (b *broker) applyEffects() {
	effects := b.node.Flush(b.monotonicTime())
	var rejected []link.Packet
	for _, send := range effects.Sends {
		if !b.sendPacket(send.Neighbor, send.Packet) {
			rejected = append(rejected, send.Packet)
		}
	}
	if effects.NeedsWrite {
		b.scheduleWrite()
	}
	for _, read := range effects.Reads {
		b.scheduleRead(read)
	}
	for _, reader := range effects.Readable {
		b.subscribersByReader[reader].scheduleRead()
	}
	for _, reply := range effects.PublishReplies {
		b.onPublishReply[reply.RequestID](reply.Response)
		delete(b.onPublishReply, reply.RequestID)
	}
	for _, reply := range effects.SubscriberReplies {
		if reply.Err == nil {
			b.onUpdateConfirmed[reply.RequestID]()
		}
		delete(b.onUpdateConfirmed, reply.RequestID)
	}
	for _, packet := range rejected {
		b.reportDropped(packet)
	}
}

func (b *broker) tickNode()  { b.callNode(func(now monotonic.Time) { b.node.Tick(now, b.wallTime()) }) }
func (b *broker) stopNode()  { b.callNode(func(monotonic.Time) { b.node.Stop() }) }
func (b *broker) closeNode() { b.callNode(b.node.Close) }

// takeWrites returns the node's pending writes, or nil. The caller must apply the effects.
func (b *broker) takeWrites() (ops []storage.Op, sync bool) {
	return b.node.BeginWrite(b.monotonicTime())
}

// reportWritten reports the result of the writes that takeWrites returned.
func (b *broker) reportWritten(err error) {
	b.callNode(func(now monotonic.Time) { b.node.EndWrite(now, err) })
}

// reportRead returns an executed read to the node.
func (b *broker) reportRead(read *diskRead) {
	b.callNode(func(now monotonic.Time) { b.node.CompleteRead(now, read) })
}

// reportMember passes gossip about other to the node, if it differs from the last report.
func (b *broker) reportMember(other *broker, alive bool) {
	previous := b.members[other]
	member := previous
	member.IsAlive = false
	if alive {
		member = node.Member{
			PeerInfo: session.PeerInfo{Name: other.name, Site: other.options.site, Address: other.name, NoRelay: other.options.noRelay},
			IsAlive:  true, Summary: other.node.GetSummary(),
		}
	}
	if member.IsAlive != previous.IsAlive || member.Summary.Version != previous.Summary.Version || member.Summary.StorageID != previous.Summary.StorageID {
		b.members[other] = member
		if alive {
			b.setAddress(other)
		}
		b.callNode(func(now monotonic.Time) { b.node.UpdateMember(now, member) })
	}
}

func (b *broker) reportJoined() { b.callNode(b.node.FinishJoining) }

// forgetPeer does what the forget command does. The node rejects it for a reachable peer.
func (b *broker) forgetPeer(peer *broker) {
	b.callNode(func(now monotonic.Time) { _, _ = b.node.ForgetMember(now, peer.name) })
}

func (b *broker) receivePacket(neighbor string, packet link.Packet) {
	b.callNode(func(now monotonic.Time) { b.node.Receive(now, neighbor, b.receiveMatcher.MatchPacket(packet, 0)) })
}

func (b *broker) reportDropped(packet link.Packet) {
	b.callNode(func(now monotonic.Time) { b.node.HandleDropped(now, packet) })
}

func (b *broker) reportDelayedFlow(flow link.DelayedFlow) {
	b.callNode(func(now monotonic.Time) { b.node.HandleInTransit(now, flow.Origin, flow.Priority, flow.Destinations) })
}

func (b *broker) reportLinkUp(neighbor string) {
	b.callNode(func(now monotonic.Time) { b.node.HandleLinkUp(now, neighbor) })
}

func (b *broker) reportLinkDown(neighbor string) {
	b.callNode(func(now monotonic.Time) { b.node.HandleLinkDown(now, neighbor) })
}

func (b *broker) readStats() *pb.StatsResponse { return b.node.GetStats(b.monotonicTime()) }
func (b *broker) listMembers() []*pb.Member    { return b.node.DescribeMembers(b.monotonicTime()) }

func (b *broker) describeSubscriptions() string {
	return fmt.Sprint(b.node.Subscribers().ListSummaries(b.monotonicTime()))
}

// hasDurablePeerRecord reports whether the broker would remember peer after a crash.
func (b *broker) hasDurablePeerRecord(peer *broker) bool {
	return b.disk.IsDurable(storage.PrefixPeer.NamedKey(peer.name))
}

// isOutboxKey reports whether a disk key belongs to an outbox, and so must be deleted once all is delivered.
func isOutboxKey(key string) bool {
	prefixes := []storage.Prefix{storage.PrefixBatch, storage.PrefixBatchRefCount, storage.PrefixQueue, storage.PrefixEntry, storage.PrefixConflationSlot}
	return slices.Contains(prefixes, storage.Prefix(key[0]))
}

func (b *broker) newPublishMatcher() *publishMatcher { return b.node.NewMatcher() }

// preparePublish matches rows, which are the events of request, and returns a function that commits
// them. Other calls on the node may come between the two steps. The response goes to p.scheduleResponse.
func (p *publisher) preparePublish(request *publishRequest, rows *event.Rows) (commit func()) {
	b, matcher := p.broker, p.matcher
	matches := matcher.MatchPublication(dispatch.Publication{Rows: rows, PublisherID: p.name, FirstSequence: request.firstSequence, IsResent: request.sent})
	respond := func(response *pb.PublishResponse) { p.scheduleResponse(matcher, request, response) }
	return func() {
		b.callNode(func(now monotonic.Time) {
			b.lastRequestID++
			switch response, err := b.node.Publish(now, b.lastRequestID, matches); {
			case err != nil: // the node is stopping, and the publisher sends the request to the next incarnation
			case response != nil:
				respond(response)
			default:
				b.onPublishReply[b.lastRequestID] = respond
			}
		})
	}
}

// buildOptions returns the subscription options for the subscriber's newest filter.
func (s *subscriber) buildOptions() nodesubscriber.Options {
	f := s.currentFilter()
	compiled, err := fuzzy.Compile(fmt.Sprintf("v >= %d and v < %d", f.low, f.high), fuzzy.Options{})
	if err != nil {
		panic(err)
	}
	return nodesubscriber.Options{Request: s.request, Pattern: s.pattern, Filter: compiled, IsResumable: true}
}

// openReader subscribes, or resumes from s.cursor. It leaves s.reader nil if the node rejects the call.
// s.scheduleRead is called whenever there are items to read.
func (s *subscriber) openReader() {
	b := s.broker
	b.callNode(func(now monotonic.Time) {
		s.reader, _ = b.node.Subscribers().Subscribe(now, s.buildOptions(), s.subscriptionID, s.cursor[:])
		b.subscribersByReader[s.reader] = s
	})
}

// closeReader detaches s.reader. With unsubscribe it also ends the subscription.
func (s *subscriber) closeReader(unsubscribe bool) {
	s.broker.callNode(func(now monotonic.Time) {
		_ = s.broker.node.Subscribers().Detach(now, nodesubscriber.NoReply, s.reader, unsubscribe) // it fails only for a closed reader
	})
}

// sendFilterUpdate sends the subscriber's newest filter, and calls onConfirmed once it is in force.
func (s *subscriber) sendFilterUpdate(onConfirmed func()) {
	b := s.broker
	b.callNode(func(now monotonic.Time) {
		b.lastRequestID++
		if b.node.Subscribers().Update(now, b.lastRequestID, s.subscriptionID, s.buildOptions()) == nil {
			b.onUpdateConfirmed[b.lastRequestID] = onConfirmed
		}
	})
}

// readItems reads about maxBytes from s.reader. An error means that the reader is closed.
func (s *subscriber) readItems(maxBytes int) (items []streamItem, err error) {
	s.broker.callNode(func(now monotonic.Time) {
		var read []nodesubscriber.Item
		read, err = s.reader.Read(now, maxBytes, nil)
		for _, item := range read {
			items = append(items, streamItem{item.Item, item.Rows, slices.Clone(item.RowIndexes)})
		}
	})
	return items, err
}

// acknowledgeItems acknowledges what reader has returned up to position.
func (b *broker) acknowledgeItems(reader *subscriptionReader, position cursor) {
	b.callNode(func(monotonic.Time) { reader.Ack(position[:]) })
}

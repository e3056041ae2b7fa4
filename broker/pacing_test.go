package broker

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// After an idle period, a sender on a path with high RTT and low bandwidth has a full window of credit. If it
// sent that in one burst, the data would queue for more than an RTT, and a flash event would wait behind it.
// These tests check, on the fake clock of testing/synctest, that senders pace their sends instead.

const (
	pathBytesPerSecond = 32_000
	pathRTT            = time.Second
)

// simulatedPath is a queue that drains at pathBytesPerSecond. Each message gets a response pathRTT after it leaves the queue.
type simulatedPath struct {
	idleTime      time.Time     // when the queue will be empty
	maxQueueDelay time.Duration // the longest that any message waited
}

func (p *simulatedPath) transmit(m proto.Message, onResponse func()) {
	queueDelay := max(time.Until(p.idleTime), 0)
	p.maxQueueDelay = max(p.maxQueueDelay, queueDelay)
	p.idleTime = time.Now().Add(queueDelay + time.Duration(proto.Size(m))*time.Second/pathBytesPerSecond)
	time.AfterFunc(time.Until(p.idleTime)+pathRTT, onResponse)
}

var kilobyteEvent = event.Event{Shape: event.ShapeOf("blob"), Payload: make([]byte, 1000)}

// expectPacing checks that one RTT's worth of data, sent after an idle period, is neither queued nor delayed for long.
// send must return once it has sent the given number of kilobytes.
func (p *simulatedPath) expectPacing(t *testing.T, send func(kilobytes int)) {
	t.Helper()
	send(1000)
	time.Sleep(time.Minute)
	p.maxQueueDelay = 0
	startTime := time.Now()
	send(pathBytesPerSecond / 1000)
	if elapsed := time.Since(startTime); p.maxQueueDelay > pathRTT/3 || elapsed > pathRTT*5/2 {
		t.Errorf("one RTT of data took %v to send and queued for %v, expected at most %v and %v", elapsed, p.maxQueueDelay, pathRTT*5/2, pathRTT/3)
	}
}

// fakePublishConn is the SDK's connection to a broker that accepts every event.
type fakePublishConn struct {
	grpc.ClientConnInterface
	grpc.ClientStream
	simulatedPath
	ctx       context.Context
	responses chan struct{}
}

func (p *fakePublishConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	p.ctx = ctx
	return p, nil
}

func (p *fakePublishConn) SendMsg(request any) error {
	p.transmit(request.(proto.Message), func() { p.responses <- struct{}{} })
	return nil
}

func (p *fakePublishConn) RecvMsg(response any) error {
	select {
	case <-p.responses:
		response.(*pb.PublishResponse).Credit = 1 << 20
		return nil
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
}

func TestPublisherPacesSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := &fakePublishConn{responses: make(chan struct{})}
		c := client.New(conn)
		defer func() { _ = c.Close() }()
		conn.expectPacing(t, func(kilobytes int) {
			events := make([]event.Event, kilobytes)
			for i := range events {
				events[i] = kilobyteEvent
			}
			if err := c.Publish(t.Context(), events...); err != nil {
				t.Fatal(err)
			}
		})
	})
}

// fakeSubscribeStream is the broker's stream to a packed subscriber that reads each response immediately.
type fakeSubscribeStream struct {
	pb.Fieldcast_SubscribePackedServer
	simulatedPath
	ctx       context.Context
	sent      uint64
	responses chan uint64
}

func (r *fakeSubscribeStream) Send(response *pb.SubscribePackedResponse) error {
	r.sent++
	read, isAckRequested := r.sent, response.Acknowledge
	r.transmit(response, func() {
		if isAckRequested {
			r.responses <- read
		}
	})
	return nil
}

func (r *fakeSubscribeStream) Recv() (*pb.SubscribePackedRequest, error) {
	select {
	case read := <-r.responses:
		return &pb.SubscribePackedRequest{Read: read}, nil
	case <-r.ctx.Done():
		return nil, r.ctx.Err()
	}
}

// A real broker blocks on sockets, which keeps the fake clock from advancing. So this test replaces the node and the delivery loop.
func TestPackedSubscriberPacesSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := &fakeSubscribeStream{ctx: t.Context(), responses: make(chan uint64)}
		p := &packedSubscriber{subscribeStream: &subscribeStream{Broker: &Broker{startedAt: time.Now()}, readable: newSignal()}, stream: stream}
		go func() { _ = p.readAcks() }()
		var b event.Builder
		b.Add(&kilobyteEvent)
		rows := b.Finish()
		stream.expectPacing(t, func(kilobytes int) {
			for range kilobytes {
				for p.getMaxBytes() == 0 {
					<-p.readable
				}
				item := subscriber.Item{Item: &pb.Item{Run: &pb.Run{}}, Rows: rows, RowIndexes: rows.All()}
				if err := p.sendItems([]subscriber.Item{item}); err != nil {
					t.Fatal(err)
				}
			}
		})
		time.Sleep(time.Minute) // lets the last acknowledgements arrive
	})
}

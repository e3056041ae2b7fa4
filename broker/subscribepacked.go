package broker

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// packedSubscriber serves a SubscribePacked stream. It sends only a little more than the client has read,
// so that the rest waits in the outbox, where an event of higher priority is sent first.
type packedSubscriber struct {
	*subscribeStream
	stream      pb.Fieldcast_SubscribePackedServer
	encoder     event.Encoder
	response    pb.SubscribePackedResponse // reused for each send
	pacer       pacer
	pacingTimer *time.Timer
}

// SubscribePacked implements [pb.FieldcastServer].
func (s *service) SubscribePacked(stream pb.Fieldcast_SubscribePackedServer) error {
	return s.runAuthenticated(stream.Context(), func(ctx context.Context, client caller) error {
		first, err := stream.Recv()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if first.GetSubscribe() == nil {
			return status.Error(codes.InvalidArgument, "the first request has no subscribe field; set it")
		}
		attached, err := s.attachStream(client, first, true)
		if err != nil {
			return err
		}
		defer attached.detach()
		p := &packedSubscriber{subscribeStream: attached, stream: stream}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		s.serving.Go(func() { cancel(p.readAcks()) })
		if err := p.deliverItems(ctx, p.getMaxBytes, false, p.sendItems); !errors.Is(err, io.EOF) {
			return err
		}
		// The client has closed its side. The stream ends once its position is stored.
		_, err = s.callAndWait(stream.Context(), func(now monotonic.Time, requestID uint64) error {
			return s.node.Subscribers().Detach(now, requestID, p.reader, true)
		})
		return err
	})
}

// getMaxBytes returns how many bytes may be sent now. If only pacing prevents sending, it sets a timer for the next read.
func (p *packedSubscriber) getMaxBytes() int {
	maxBytes, delay := p.pacer.getAllowance(p.now())
	if delay > 0 {
		if p.pacingTimer != nil {
			p.pacingTimer.Stop()
		}
		p.pacingTimer = time.AfterFunc(delay, p.readable.raise)
	}
	return maxBytes
}

func (p *packedSubscriber) sendItems(items []subscriber.Item) error {
	buffer := encodeBuffers.Get().(*[]byte)
	defer encodeBuffers.Put(buffer)
	encodedRows, scoreBytes := (*buffer)[:0], 0
	for _, item := range items {
		if run := item.GetRun(); run != nil {
			start := len(encodedRows)
			encodedRows = p.encoder.AppendRows(p.encoder.Begin(encodedRows), item.Rows, item.RowIndexes)
			run.Rows = encodedRows[start:]
			scoreBytes += 8 * len(run.Scores)
		}
		p.response.Items = append(p.response.Items, item.Item)
	}
	*buffer = encodedRows
	p.response.Acknowledge = p.pacer.recordResponse(p.now(), len(encodedRows)+scoreBytes+subscriber.ItemOverhead*len(items))
	err := p.stream.Send(&p.response)
	clear(p.response.Items)
	p.response.Items = p.response.Items[:0]
	return err
}

// readAcks applies the client's acknowledgements. It returns io.EOF when the client ends the stream on purpose.
func (p *packedSubscriber) readAcks() error {
	for {
		request, err := p.stream.Recv()
		if err != nil {
			return err
		}
		cursor, err := parseCursor(request.Cursor)
		if err != nil {
			return err
		}
		windowOpened := p.pacer.recordRead(p.now(), request.Read)
		if cursor != nil {
			p.callNode(func(monotonic.Time) { p.reader.Ack(cursor) })
		}
		if windowOpened {
			p.readable.raise()
		}
	}
}

package broker

import (
	"context"

	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Each plain delivery repeats its attribute names, which can total 256 KiB. A response is therefore
// filled a few rows at a time and sent early, to stay under gRPC's default receive limit of 4 MiB.
const (
	plainReadBytes     = 16 << 10  // packed rows read from the subscription at once
	plainRowsPerStep   = 8         // rows encoded between checks of the response's size
	plainResponseBytes = 128 << 10 // the size at which a response is sent
)

// plainSubscriber serves a Subscribe stream, as fast as gRPC's flow control allows.
type plainSubscriber struct {
	*subscribeStream
	stream  pb.Fieldcast_SubscribeServer
	encoder plain.DeliveryEncoder
	cursor  *pb.Cursor // covers everything encoded so far; nil unless the subscription is durable
}

// Subscribe implements [pb.FieldcastServer].
func (s *service) Subscribe(request *pb.SubscribeRequest, stream pb.Fieldcast_SubscribeServer) error {
	return s.runAuthenticated(stream.Context(), func(ctx context.Context, client caller) error {
		attached, err := s.attachStream(client, &pb.SubscribePackedRequest{Subscribe: request}, false)
		if err != nil {
			return err
		}
		defer attached.detach()
		p := &plainSubscriber{subscribeStream: attached, stream: stream}
		isDurable := request.Durable != ""
		if isDurable {
			p.cursor = &pb.Cursor{Positions: make([]uint64, subscriber.CursorLength)}
		}
		return p.deliverItems(ctx, func() int { return plainReadBytes }, !isDurable, p.sendItems)
	})
}

// sendItems combines consecutive items with events into one response, and sends each other item in its own.
func (p *plainSubscriber) sendItems(items []subscriber.Item) (err error) {
	deliveries := encodeBuffers.Get().(*[]byte)
	defer encodeBuffers.Put(deliveries)
	*deliveries = (*deliveries)[:0]
	for _, item := range items {
		if run := item.GetRun(); run != nil {
			err = p.appendRun(deliveries, item, run)
		} else if err = p.flushDeliveries(deliveries); err == nil && item.Kind != nil {
			p.advanceCursor(item, 0)
			err = p.stream.Send(&pb.SubscribeResponse{
				Ready: item.GetReady(), Gap: item.GetGap(), Notice: item.GetNotice(),
				Left: item.GetLeft(), SnapshotEnd: item.GetSnapshotEnd(), Cursor: p.cursor,
			})
		}
		if err != nil {
			return err
		}
	}
	return p.flushDeliveries(deliveries)
}

// appendRun encodes item's events into deliveries, and flushes that whenever it reaches plainResponseBytes.
func (p *plainSubscriber) appendRun(deliveries *[]byte, item subscriber.Item, run *pb.Run) (err error) {
	scores := run.Scores
	for start := 0; start < len(item.RowIndexes); start += plainRowsPerStep {
		end := min(start+plainRowsPerStep, len(item.RowIndexes))
		if len(scores) > 0 {
			run.Scores = scores[start:end]
		}
		if *deliveries, err = p.encoder.AppendDeliveries(*deliveries, run, item.Rows, item.RowIndexes[start:end]); err != nil {
			return err
		}
		p.advanceCursor(item, item.Rows.Offset(item.RowIndexes[end-1]))
		if len(*deliveries) >= plainResponseBytes {
			if err := p.flushDeliveries(deliveries); err != nil {
				return err
			}
		}
	}
	return nil
}

// advanceCursor moves the cursor to item's row at offset. An item with position 0 needs no acknowledgement.
func (p *plainSubscriber) advanceCursor(item subscriber.Item, offset uint32) {
	if p.cursor != nil && item.Position != 0 {
		p.cursor.Positions[item.Lane] = item.Position + uint64(offset)
	}
}

// flushDeliveries sends the encoded deliveries, if there are any, and empties the buffer.
func (p *plainSubscriber) flushDeliveries(deliveries *[]byte) error {
	if len(*deliveries) == 0 {
		return nil
	}
	err := p.stream.Send(plain.NewDeliveryResponse(*deliveries, p.cursor)) // the codec copies the bytes
	*deliveries = (*deliveries)[:0]
	return err
}

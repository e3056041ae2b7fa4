package broker

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/explain"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// encodeBuffers holds the buffers in which streams encode their responses, so that an idle stream has none.
var encodeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// subscribeStream is the part of a subscription's stream that the plain and the packed form share.
type subscribeStream struct {
	*Broker
	client   caller
	options  subscriber.Options
	reader   *subscriber.Reader
	readable signal // there may be more to send
	items    []subscriber.Item
}

// attachStream creates or resumes a subscription. The caller must call detach.
func (b *Broker) attachStream(client caller, request *pb.SubscribePackedRequest, isResumable bool) (*subscribeStream, error) {
	options, err := b.buildOptions(client, request.Subscribe)
	if err != nil {
		return nil, err
	}
	options.IsResumable = isResumable
	cursor, err := parseCursor(request.Cursor)
	if err != nil {
		return nil, err
	}
	s := &subscribeStream{Broker: b, client: client, options: options, readable: newSignal()}
	b.callNode(func(now monotonic.Time) {
		if limit := b.config.Limits.Subscriptions; b.subscriptionCounts[client.connectionID] >= limit {
			err = status.Errorf(codes.ResourceExhausted, "this connection is at its limit of %d subscriptions; close some, or open another connection", limit)
			return
		}
		if s.reader, err = b.node.Subscribers().Subscribe(now, options, request.Resume, cursor); err == nil {
			b.readerSignals[s.reader] = s.readable
			b.subscriptionCounts[client.connectionID]++
		}
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// parseCursor returns a cursor's positions, padded to the full length, or nil if it has none.
func parseCursor(cursor *pb.Cursor) ([]uint64, error) {
	positions := cursor.GetPositions()
	if len(positions) > subscriber.CursorLength {
		return nil, status.Errorf(codes.InvalidArgument, "the cursor has %d positions, but there are %d lanes; send it as the broker gave it",
			len(positions), subscriber.CursorLength)
	}
	if len(positions) == 0 {
		return nil, nil
	}
	return append(positions, make([]uint64, subscriber.CursorLength-len(positions))...), nil
}

// detach releases the stream's reader. If that is still open, the stream did not end with a close request:
// a resumable subscription then waits for the client to reconnect, and a durable one marks possible duplicates.
func (s *subscribeStream) detach() {
	s.callNode(func(now monotonic.Time) {
		_ = s.node.Subscribers().Detach(now, subscriber.NoReply, s.reader, false) // it fails only for a closed reader
		delete(s.readerSignals, s.reader)
		s.subscriptionCounts[s.client.connectionID]--
		if s.subscriptionCounts[s.client.connectionID] == 0 {
			delete(s.subscriptionCounts, s.client.connectionID)
		}
	})
}

// deliverItems passes the subscription's items to send until ctx or the subscription ends. Before each read,
// getMaxBytes says how much to read. With autoAck, items are acknowledged as they are read.
func (s *subscribeStream) deliverItems(ctx context.Context, getMaxBytes func() int, autoAck bool, send func([]subscriber.Item) error) error {
	defer context.AfterFunc(ctx, s.readable.raise)()
	for ; ctx.Err() == nil; <-s.readable {
		items, err := s.readItems(getMaxBytes(), autoAck)
		if err == nil && len(items) > 0 {
			err = send(items)
		}
		if err != nil {
			return err
		}
		clear(items) // or an idle stream would keep its last batches alive
	}
	return context.Cause(ctx)
}

// readItems returns about maxBytes of items, which are valid until the next call.
func (s *subscribeStream) readItems(maxBytes int, autoAck bool) (items []subscriber.Item, err error) {
	s.callNode(func(now monotonic.Time) {
		s.items, err = s.reader.Read(now, maxBytes, s.items[:0])
		if autoAck && len(s.items) > 0 {
			s.reader.Ack(s.reader.Cursor())
		}
	})
	if s.options.Request.Durable != "" && (s.options.AllowedPatterns != nil || s.options.RightsFilter != nil) {
		s.removeUnauthorized()
	}
	for _, item := range s.items {
		if ready := item.GetReady(); ready != nil {
			ready.Terms = explain.DescribeTerms(s.options.Filter)
		} else if item.Rows != nil {
			s.recordSpans("deliver", item.Rows, item.RowIndexes)
		}
	}
	return s.items, err
}

// removeUnauthorized removes what a durable subscription collected while its owner had wider rights.
// The items themselves remain, possibly empty, so that their positions are still acknowledged.
func (s *subscribeStream) removeUnauthorized() {
	var scratch event.Event
	for i := range s.items {
		item := &s.items[i]
		if left := item.GetLeft(); left != nil && !s.client.CanReceive(left.Type) {
			item.Kind = nil
		}
		run := item.GetRun()
		if run == nil {
			continue
		}
		rowIndexes, scores := slices.Clone(item.RowIndexes)[:0], slices.Clone(run.Scores)[:0]
		for j, rowIndex := range item.RowIndexes {
			if !s.isAuthorized(item.Rows, rowIndex, &scratch) {
				continue
			}
			rowIndexes = append(rowIndexes, rowIndex)
			if len(run.Scores) > 0 {
				scores = append(scores, run.Scores[j])
			}
		}
		item.RowIndexes, run.Scores = rowIndexes, scores
	}
}

func (s *subscribeStream) isAuthorized(rows *event.Rows, rowIndex uint32, scratch *event.Event) bool {
	shape, row := rows.At(rowIndex)
	if !s.client.CanReceive(shape.Type()) {
		return false
	}
	if s.options.RightsFilter == nil {
		return true
	}
	if row.Decode(shape, scratch) != nil {
		return false
	}
	_, isMatch := s.options.RightsFilter.Score(scratch)
	return isMatch
}

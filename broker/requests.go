package broker

import (
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/apicodec/plain"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// requestReader reads the requests of one publish stream, in the plain or the packed form.
type requestReader interface {
	// readRequest calls receive, which is the stream's RecvMsg, and returns the decoded request and its size in bytes.
	readRequest(receive func(any) error) (publication dispatch.Publication, size int, err error)
}

// plainRequestReader reads PublishRequest messages.
type plainRequestReader struct {
	maxAttributes int
}

func (r plainRequestReader) readRequest(receive func(any) error) (publication dispatch.Publication, size int, err error) {
	var request pb.PublishRequest
	if err := receive(&request); err != nil {
		return publication, 0, err
	}
	publication, err = decodePlainRequest(&request, r.maxAttributes)
	return publication, proto.Size(&request), err
}

// decodePlainRequest decodes a request that [plain.Codec] received.
func decodePlainRequest(request *pb.PublishRequest, maxAttributes int) (dispatch.Publication, error) {
	rows, refusals, err := plain.DecodeRequest(request, maxRequestEvents, maxAttributes)
	if err != nil {
		return dispatch.Publication{}, status.Error(codes.InvalidArgument, err.Error())
	}
	return dispatch.Publication{Rows: rows, Refusals: refusals}, nil
}

// packedRequestReader reads PublishPackedRequest messages.
type packedRequestReader struct {
	decoder     event.Decoder
	request     pb.PublishPackedRequest // reused for each request
	publisherID string                  // from the first request that has one
}

func (r *packedRequestReader) readRequest(receive func(any) error) (publication dispatch.Publication, size int, err error) {
	request := &r.request
	if err := receive(request); err != nil {
		return publication, 0, err
	}
	if r.publisherID == "" {
		r.publisherID = request.PublisherId
	}
	rows, err := r.decoder.Decode(request.Rows)
	switch {
	case err != nil:
		return publication, 0, err
	case rows.Len() > 0 && int(rows.Offset(uint32(rows.Len()-1))) != rows.Len()-1:
		return publication, 0, status.Error(codes.InvalidArgument, "rows has skip records, which only a broker may send; remove them")
	case len(r.publisherID) > maxPublisherIDBytes:
		return publication, 0, status.Errorf(codes.InvalidArgument, "publisher_id has %d bytes, which exceeds the limit of %d; shorten it", len(r.publisherID), maxPublisherIDBytes)
	case !utf8.ValidString(r.publisherID): // the codec does not check this message's strings
		return publication, 0, status.Errorf(codes.InvalidArgument, "publisher_id %q is not UTF-8; convert it", r.publisherID)
	case r.publisherID != "" && request.First == 0:
		return publication, 0, status.Error(codes.InvalidArgument, "first is 0, but a publisher with a publisher_id numbers its events from 1; set first")
	}
	return dispatch.Publication{Rows: rows, PublisherID: r.publisherID, FirstSequence: request.First, IsResent: request.Resent, IsMoved: request.Moved}, len(request.Rows), nil
}

package grpcstream

import (
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fieldcast/fieldcast/internal/transport"
)

var (
	errTransportClosed = errors.New("the transport is closed")
	errClosedByPeer    = &transport.Error{Code: transport.CodeClosed, Message: "the peer closed the link"}
)

// statusCodes is the one-to-one mapping that link.proto documents.
var statusCodes = map[transport.Code]codes.Code{
	transport.CodeUnavailable: codes.Unavailable,
	transport.CodeSuperseded:  codes.Aborted,
	transport.CodeMismatch:    codes.FailedPrecondition,
	transport.CodeUnsupported: codes.Unimplemented,
	transport.CodeDenied:      codes.PermissionDenied,
	transport.CodeMalformed:   codes.InvalidArgument,
}

// convertToStatus returns the gRPC status with which a server ends a stream for reason.
func convertToStatus(reason error) error {
	if code, ok := statusCodes[transport.CodeOf(reason)]; ok {
		return status.Error(code, reason.Error())
	}
	return status.Error(codes.Canceled, errClosedByPeer.Message)
}

// convertFromStatus converts an error from gRPC to a [*transport.Error].
func convertFromStatus(err error) error {
	grpcStatus := status.Convert(err)
	if grpcStatus.Code() == codes.Canceled || errors.Is(err, io.EOF) {
		return errClosedByPeer
	}
	result := &transport.Error{Code: transport.CodeUnavailable, Message: grpcStatus.Message()}
	// gRPC wraps a socket error in several layers of text that an operator does not need.
	if _, cause, isWrapped := strings.Cut(result.Message, "Error while dialing: "); isWrapped {
		result.Message = strings.TrimSuffix(cause, `"`)
	}
	for code, statusCode := range statusCodes {
		if statusCode == grpcStatus.Code() {
			result.Code = code
		}
	}
	return result
}

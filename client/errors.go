package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// Test for these errors with errors.Is. An error from a broker also works with status.Code.
var (
	// ErrClosed means that the client, publisher or subscription was closed.
	ErrClosed = errors.New("already closed")
	// ErrDenied means that the client's certificate was rejected, or lacks the required permission.
	ErrDenied = errors.New("denied")
	// ErrInvalid means that a pattern, filter, name or event is invalid.
	ErrInvalid = errors.New("invalid")
	// ErrLimit means that a limit of the broker was reached, or that its disk is full.
	ErrLimit = errors.New("limit exceeded")
	// ErrNotFound means that the named subscription or broker does not exist.
	ErrNotFound = errors.New("not found")
	// ErrTakenOver means that another client has attached to the durable subscription.
	ErrTakenOver = errors.New("taken over")
)

var sentinelErrors = map[codes.Code]error{
	codes.PermissionDenied:  ErrDenied,
	codes.Unauthenticated:   ErrDenied,
	codes.InvalidArgument:   ErrInvalid,
	codes.ResourceExhausted: ErrLimit,
	codes.NotFound:          ErrNotFound,
	codes.Aborted:           ErrTakenOver,
	codes.Canceled:          context.Canceled,
	codes.DeadlineExceeded:  context.DeadlineExceeded,
}

// brokerError wraps a gRPC status. Its text is the broker's message, without gRPC's prefix.
type brokerError struct{ status *status.Status }

func (e brokerError) Error() string              { return e.status.Message() }
func (e brokerError) Unwrap() error              { return sentinelErrors[e.status.Code()] }
func (e brokerError) GRPCStatus() *status.Status { return e.status }

// FilterError reports the position of an error in a filter.
type FilterError struct {
	// Column counts characters, starting at 1.
	Column int
	// Message gives the cause and the remedy.
	Message string
	brokerError
}

func (e *FilterError) Error() string { return fmt.Sprintf("column %d: %s", e.Column, e.Message) }

// Refusal describes an event that was refused.
type Refusal struct {
	// Index is the event's zero-based index among a Publisher's calls of Send, or among the arguments of Publish.
	Index uint64
	// Code is InvalidArgument, PermissionDenied, or ResourceExhausted for a full disk.
	Code codes.Code
	// Message gives the cause and the remedy.
	Message string
}

// RefusedError reports that some events were refused. All other events were accepted.
type RefusedError struct {
	// Refusals holds the first 1,000 refusals, sorted by Index.
	Refusals []Refusal
	// Count is the total number of refused events.
	Count int
}

const maxRefusals = 1000

func (e *RefusedError) Error() string {
	first := e.Refusals[0]
	text := fmt.Sprintf("event %d was refused: %s", first.Index, first.Message)
	if e.Count > 1 {
		text += fmt.Sprintf(" (and %d more)", e.Count-1)
	}
	return text
}

// Unwrap returns ErrInvalid, ErrDenied or ErrLimit, for the first refusal.
func (e *RefusedError) Unwrap() error { return sentinelErrors[e.Refusals[0].Code] }

// UnreachableError reports that no broker responded.
type UnreachableError struct {
	// Address lists the servers that were tried, separated by commas.
	Address string
	// Cause gives the reason for each server's failure.
	Cause string
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("cannot reach a broker at %s: %s", e.Address, e.Cause)
}

// GRPCStatus returns a status with the code Unavailable.
func (e *UnreachableError) GRPCStatus() *status.Status {
	return status.New(codes.Unavailable, e.Error())
}

// convertError converts a gRPC error from a call to s into this package's error types. Other errors pass through.
func (c *Client) convertError(s *server, err error) error {
	st, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	if st.Code() == codes.Unavailable {
		return c.newUnreachableError([]*server{s}, []error{err})
	}
	for _, detail := range st.Details() {
		if f, ok := detail.(*pb.FilterError); ok {
			return &FilterError{int(f.Column), f.Message, brokerError{st}}
		}
	}
	return brokerError{st}
}

// validateUTF8 rejects texts that a protobuf string cannot hold, which gRPC would report as an internal error.
func validateUTF8(texts []string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return brokerError{status.Newf(codes.InvalidArgument, "%.60q is not UTF-8; convert it", text)}
		}
	}
	return nil
}

// isRetryable reports whether reconnecting may resolve err.
func isRetryable(err error) bool { return status.Code(err) == codes.Unavailable }

// newUnreachableError combines failures, which has one error for each of servers.
func (c *Client) newUnreachableError(servers []*server, failures []error) *UnreachableError {
	var addresses, causes []string
	allEqual := true
	for i, s := range servers {
		addresses, causes = append(addresses, s.address), append(causes, c.describeFailure(failures[i]))
		allEqual = allEqual && causes[i] == causes[0]
	}
	e := &UnreachableError{Address: strings.Join(addresses, ", "), Cause: causes[0]}
	if !allEqual {
		for i := range causes {
			causes[i] = fmt.Sprintf("%s (%s)", addresses[i], causes[i])
		}
		e.Cause = strings.Join(causes, ", ")
	}
	return e
}

// knownCauses maps substrings of transport errors, which gRPC exposes only as text, to explanations.
var knownCauses = []struct{ text, cause string }{
	{"connection refused", "connection refused; check the address and that the broker is running"},
	{"no such host", "no such host; check the name"},
	{"does not look like a TLS handshake", "it does not use TLS; connect without certificates, or give the broker its own"},
	{"tls: certificate required", "it requires a client certificate; connect with --certs"},
	{"tls: expired certificate", "it reports that this client's certificate has expired or is not valid yet; check the clocks, or issue a new one"},
	{"tls: revoked certificate", "it reports that this client's certificate is revoked; issue a new one"},
	{"tls: unknown certificate authority", "it does not trust this client's certificate; use one from the broker's CA"},
	{"tls: bad certificate", "it rejected this client's certificate as revoked, expired or signed by another CA; issue a new one from the broker's CA"},
}

// describeFailure explains in one line the error from an attempt to reach a server.
func (c *Client) describeFailure(err error) string {
	st := status.Convert(err)
	text := strings.Join(strings.Fields(st.Message()), " ")
	for _, known := range knownCauses {
		if strings.Contains(text, known.text) {
			return known.cause
		}
	}
	_, dialMessage, isDialError := strings.Cut(text, `connection error: desc = "`)
	wasClosed := strings.Contains(text, "server preface") || strings.Contains(text, "broken pipe") || isDialError && strings.Contains(text, "reset by peer")
	switch {
	case st.Code() == codes.DeadlineExceeded:
		return "no response; check the address and the network"
	case st.Code() == codes.Unimplemented:
		return "the server at that address is not a broker; check the port"
	case wasClosed && c.usesTLS:
		return "it closed the connection during the TLS handshake; check that this client's certificate is current and from the broker's CA"
	case wasClosed:
		return "it closed the connection or does not use gRPC; check the port, and connect with --certs if the broker uses TLS"
	case isDialError:
		dialMessage = strings.ReplaceAll(strings.TrimSuffix(dialMessage, `"`), `\"`, `"`)
		return strings.NewReplacer("transport: Error while dialing: ", "", "transport: authentication handshake", "TLS handshake").Replace(dialMessage)
	default:
		return text
	}
}

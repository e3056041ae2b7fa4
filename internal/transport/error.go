package transport

import (
	"errors"
	"fmt"
)

// Code classifies the reason why a connection failed or was rejected.
type Code uint8

// The codes of an [Error].
const (
	CodeUnavailable Code = iota + 1 // the network or the peer failed, or a timeout expired
	CodeNoAddress                   // the peer's address is unknown
	CodeClosed                      // the other end closed the connection deliberately
	CodeSuperseded                  // the two brokers keep another connection instead
	CodeMismatch                    // the handshake has the wrong protocol version or broker name
	CodeUnsupported                 // the other end does not serve this protocol at all
	CodeDenied                      // authentication failed
	CodeMalformed                   // a frame violates the protocol
)

// Error is the reason why a connection failed or was rejected.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error] with the given code and a formatted message.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the [*Error] that err wraps, or 0 if there is none.
func CodeOf(err error) Code {
	if transportErr, ok := errors.AsType[*Error](err); ok {
		return transportErr.Code
	}
	return 0
}

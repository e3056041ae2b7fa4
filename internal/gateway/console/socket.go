package console

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/catalog"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	// maxRequestBytes is large enough for the largest event and filter, escaped as JSON.
	maxRequestBytes = 8 << 20
	// maxConcurrentCalls limits the calls of one session that await a response.
	maxConcurrentCalls = 16
	// idleTimeout closes a session that receives no requests. It is long because
	// a browser may run the timers of a hidden tab only once a minute.
	idleTimeout = 150 * time.Second
	// ackMethod is the method of a request that acknowledges one frame. It has no response.
	ackMethod = "Read"
)

// encodeOptions escapes HTML and JavaScript metacharacters in all JSON for the page,
// replaces invalid UTF-8 instead of failing, and sorts map keys.
var encodeOptions = json.JoinOptions(
	jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true), jsontext.AllowInvalidUTF8(true),
	jsontext.PreserveRawStrings(true), json.Deterministic(true),
)

// requestOptions defers the validation of a request's body to protojson, so that an invalid body,
// such as a filter with an unpaired surrogate, fails one call instead of closing the WebSocket.
var requestOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// request is a call from the page. Body is the API's request message in protobuf's JSON form.
type request struct {
	ID     uint64         `json:"id"`
	Method string         `json:"method"`
	Body   jsontext.Value `json:"body"`
}

// message is sent to the page. A response has the ID of its request, and Body or Error.
// A subscription's message has SubscriptionID, and Items (a frame) or Error (the subscription ended).
type message struct {
	ID             uint64         `json:"id,omitzero"`
	Body           jsontext.Value `json:"body,omitzero"`
	SubscriptionID uint64         `json:"feed,omitzero"` // the ID of the Subscribe request
	Items          []item         `json:"items,omitempty"`
	Error          *errorJSON     `json:"error,omitzero"`
}

// errorJSON is the JSON form of a gRPC status.
type errorJSON struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Column  uint32 `json:"column,omitzero"` // the 1-based position of an error in a filter
}

func convertError(err error) *errorJSON {
	s := status.Convert(err)
	converted := &errorJSON{Code: s.Code().String(), Message: s.Message()}
	for _, detail := range s.Details() {
		if filterError, ok := detail.(*pb.FilterError); ok {
			converted.Message, converted.Column = filterError.GetMessage(), filterError.GetColumn()
		}
	}
	return converted
}

// session is the server side of one page's WebSocket.
type session struct {
	socket     *websocket.Conn
	client     *client.Client
	catalog    *catalog.Catalog
	tasks      sync.WaitGroup
	callSlots  chan struct{} // a semaphore with one element for each call in progress
	frameSlots chan struct{} // a semaphore with one element for each unacknowledged frame

	mu     sync.Mutex          // held throughout a change of subscription
	active *activeSubscription // nil if the page is not subscribed
}

func (c *Console) serveSocket(w http.ResponseWriter, r *http.Request) {
	c.sessionsMu.RLock()
	defer c.sessionsMu.RUnlock()
	conn, err := c.connect(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer func() { _ = conn.Close() }()
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionNoContextTakeover})
	if err != nil {
		return // Accept has written the HTTP error
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(maxRequestBytes)

	s := &session{
		socket: socket, client: client.New(conn), catalog: c.catalog,
		callSlots: make(chan struct{}, maxConcurrentCalls), frameSlots: make(chan struct{}, maxUnackedFrames),
	}
	defer func() { _ = s.client.Close() }()
	defer s.tasks.Wait()
	ctx, cancel := context.WithCancel(r.Context()) // the request's context is canceled if the certificate is revoked
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	idleTimer := time.AfterFunc(idleTimeout, cancel)
	defer idleTimer.Stop()
	for {
		next, err := s.readRequest(ctx)
		if err != nil {
			return
		}
		idleTimer.Reset(idleTimeout)
		s.dispatchRequest(ctx, next)
	}
}

// readRequest reads the next request. It closes the WebSocket if the message is not a valid request.
func (s *session) readRequest(ctx context.Context) (request, error) {
	_, data, err := s.socket.Read(ctx)
	if err != nil {
		return request{}, err
	}
	var r request
	if err := json.Unmarshal(data, &r, requestOptions); err != nil {
		_ = s.socket.Close(websocket.StatusInvalidFramePayloadData, "failed to unmarshal JSON")
		return request{}, err
	}
	return r, nil
}

// dispatchRequest handles an acknowledgement, or starts a call in its own goroutine so that a slow call delays no other.
func (s *session) dispatchRequest(ctx context.Context, r request) {
	if r.Method == ackMethod {
		select {
		case <-s.frameSlots:
		default:
		}
		return
	}
	select {
	case s.callSlots <- struct{}{}:
		s.tasks.Go(func() {
			defer func() { <-s.callSlots }()
			s.handleCall(ctx, r)
		})
	default:
		s.sendResponse(ctx, r, nil, status.Errorf(codes.ResourceExhausted, "the limit of %d concurrent calls is reached; wait for their responses", maxConcurrentCalls))
	}
}

// handleCall executes r and responds. It exposes only read-only methods: the console can neither publish nor administer.
func (s *session) handleCall(ctx context.Context, r request) {
	var response proto.Message
	var err error
	switch api := s.client.API(); r.Method {
	case "Explain":
		response, err = callUnary(ctx, r, api.Explain)
	case "Types":
		response, err = callUnary(ctx, r, api.Types)
	case "Members":
		response, err = callUnary(ctx, r, api.Members)
	case "Stats":
		response, err = callUnary(ctx, r, api.Stats)
	case "Subscriptions":
		response, err = callUnary(ctx, r, api.Subscriptions)
	case "Update":
		response, err = callUnary(ctx, r, s.updateSubscription)
	case "Unsubscribe":
		s.unsubscribe()
	case "Subscribe":
		if err = s.subscribe(ctx, r); err == nil {
			return
		}
	default:
		err = status.Errorf(codes.Unimplemented, "the console has no method %.40q; reload the page", r.Method)
	}
	s.sendResponse(ctx, r, response, err)
}

// callUnary decodes the body of r and passes it to method.
func callUnary[In any, Out proto.Message](ctx context.Context, r request, method func(context.Context, *In, ...grpc.CallOption) (Out, error)) (proto.Message, error) {
	in := new(In)
	if err := r.decodeBody(any(in).(proto.Message)); err != nil {
		return nil, err
	}
	return method(ctx, in)
}

func (r request) decodeBody(target proto.Message) error {
	if err := protojson.Unmarshal(r.Body, target); err != nil {
		return status.Errorf(codes.InvalidArgument, "the request body is invalid: %v", err)
	}
	return nil
}

func (s *session) sendResponse(ctx context.Context, r request, response proto.Message, err error) {
	m := message{ID: r.ID}
	if err == nil {
		m.Body, err = protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(response)
	}
	if err != nil {
		m = message{ID: r.ID, Error: convertError(err)}
	}
	s.sendMessage(ctx, m)
}

// sendMessage writes m as one line of JSON. On failure it closes the WebSocket, which ends the session.
func (s *session) sendMessage(ctx context.Context, m message) {
	data, err := json.Marshal(m, encodeOptions)
	if err == nil {
		err = s.socket.Write(ctx, websocket.MessageText, append(data, '\n'))
	}
	if err != nil {
		_ = s.socket.CloseNow()
	}
}

package security_test

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/daemon"
	"github.com/fieldcast/fieldcast/internal/telemetry"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

const (
	traceID, parentID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	sampled           = "00-" + traceID + "-" + parentID + "-01"
	unsampled         = "00-11111111111111111111111111111111-" + parentID + "-00"
)

// otlpReceiver is an OTLP server that records what it receives.
type otlpReceiver struct {
	mu        sync.Mutex
	requests  int
	spans     []string // each is "TRACE_ID PARENT_SPAN_ID SPAN_NAME BROKER"
	published float64
}

func (r *otlpReceiver) recordRequest(request proto.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests++
	traces, _ := request.(*tracepb.ExportTraceServiceRequest)
	for _, resource := range traces.GetResourceSpans() {
		for _, span := range resource.GetScopeSpans()[0].GetSpans() {
			for _, a := range span.GetAttributes() {
				if a.GetKey() == "fieldcast.broker" {
					r.spans = append(r.spans, strings.Join([]string{
						hex.EncodeToString(span.GetTraceId()), hex.EncodeToString(span.GetParentSpanId()), span.GetName(), a.GetValue().GetStringValue(),
					}, " "))
				}
			}
		}
	}
	metrics, _ := request.(*metricspb.ExportMetricsServiceRequest)
	for _, resource := range metrics.GetResourceMetrics() {
		for _, m := range resource.GetScopeMetrics()[0].GetMetrics() {
			if m.GetName() == "fieldcast.published" {
				r.published = max(r.published, m.GetSum().GetDataPoints()[0].GetAsDouble())
			}
		}
	}
}

type traceService struct {
	tracepb.UnimplementedTraceServiceServer
	*otlpReceiver
}

func (s traceService) Export(_ context.Context, request *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	s.recordRequest(request)
	return &tracepb.ExportTraceServiceResponse{}, nil
}

type metricsService struct {
	metricspb.UnimplementedMetricsServiceServer
	*otlpReceiver
}

func (s metricsService) Export(_ context.Context, request *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	s.recordRequest(request)
	return &metricspb.ExportMetricsServiceResponse{}, nil
}

// startReceiver serves OTLP over protocol, and replaces all OTEL_ environment variables with those that select it.
func startReceiver(t *testing.T, protocol string) *otlpReceiver {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	r := &otlpReceiver{}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	if protocol == "grpc" {
		server, listener := grpc.NewServer(), must.Get(net.Listen("tcp", "127.0.0.1:0"))
		tracepb.RegisterTraceServiceServer(server, traceService{otlpReceiver: r})
		metricspb.RegisterMetricsServiceServer(server, metricsService{otlpReceiver: r})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+listener.Addr().String())
		return r
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, httpRequest *http.Request) {
		request := map[string]proto.Message{
			"/v1/traces": &tracepb.ExportTraceServiceRequest{}, "/v1/metrics": &metricspb.ExportMetricsServiceRequest{},
		}[httpRequest.URL.Path]
		if err := proto.Unmarshal(must.Get(io.ReadAll(httpRequest.Body)), request); err != nil {
			t.Error(err)
		}
		r.recordRequest(request)
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	return r
}

// publishTracedEvents sends three events, of which one is sampled, from b0 to two brokers at another site, and
// flushes the telemetry. It returns the name of the broker that relayed the sampled event.
func publishTracedEvents(t *testing.T) (relay string) {
	var instances []*telemetry.Telemetry
	brokers := brokertest.StartCluster(t, 3, func(i int, c *broker.Config) {
		c.Name, c.Site = []string{"b0", "b1", "b2"}[i], []string{"near", "far", "far"}[i]
		c.Telemetry = must.Get(telemetry.New(t.Context(), c.Name, "test"))
		instances = append(instances, c.Telemetry)
	})
	var subscriptions []*client.Subscription
	for _, b := range brokers[1:] {
		subscriptions = append(subscriptions, brokertest.Subscribe(t, brokertest.DialClient(t, b), client.Query{Pattern: "a"}))
	}
	publisher := brokertest.DialClient(t, brokers[0])
	for _, trace := range []string{"not a traceparent", unsampled, sampled} {
		e := newReport("a", "", "")
		e.Trace = trace
		publish(t, publisher, e)
		relay = ""
		for _, s := range subscriptions {
			d := brokertest.ReadDeliveries(t, s, 1)[0]
			relay += strings.Join(d.Via, "")
			if d.Event().Trace != trace {
				t.Errorf("the subscriber received trace context %q, expected %q", d.Event().Trace, trace)
			}
		}
	}
	for _, instance := range instances {
		must.Succeed(t, instance.Close(brokertest.NewContext(t)))
	}
	return relay
}

func TestTraceContinuesThroughRelay(t *testing.T) {
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		t.Run(protocol, func(t *testing.T) {
			r := startReceiver(t, protocol)
			relay := publishTracedEvents(t)
			r.mu.Lock()
			defer r.mu.Unlock()
			var expected []string
			for _, step := range []string{"deliver b1", "deliver b2", "publish b0", "relay " + relay} {
				expected = append(expected, traceID+" "+parentID+" "+step)
			}
			slices.Sort(r.spans)
			if !slices.Equal(slices.Compact(r.spans), expected) {
				t.Errorf("received the spans %q, expected %q", r.spans, expected)
			}
			if r.published != 3 {
				t.Errorf("fieldcast.published reached %v, expected 3", r.published)
			}
		})
	}
}

func TestBrokerExportsFinalCountersOnClose(t *testing.T) {
	r := startReceiver(t, "http/protobuf")
	d := must.Get(daemon.Start(t.Context(), daemon.Config{HTTP: anyLoopbackPort, Broker: broker.Config{Name: "b0", Listen: anyLoopbackPort, Gossip: anyLoopbackPort, Data: t.TempDir()}}))
	publish(t, brokertest.DialClient(t, d.Broker()), newReport("a", "", ""))
	must.Succeed(t, d.Close())
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.published != 1 {
		t.Errorf("fieldcast.published reached %v, expected 1", r.published)
	}
}

func TestNothingIsExportedWhenExportersAreDisabled(t *testing.T) {
	r := startReceiver(t, "http/protobuf")
	t.Setenv("OTEL_METRICS_EXPORTER", "none")
	t.Setenv("OTEL_TRACES_EXPORTER", "none")
	publishTracedEvents(t)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.requests != 0 {
		t.Errorf("received %d OTLP requests, expected 0", r.requests)
	}
}

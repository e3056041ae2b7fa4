package telemetry

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

// newTracingTelemetry returns a Telemetry that exports spans one at a time, from a queue
// of five, to a test collector that calls onSpan with each span's name.
func newTracingTelemetry(t *testing.T, onSpan func(name string)) *Telemetry {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var request collector.ExportTraceServiceRequest
		must.Succeed(t, proto.Unmarshal(must.Get(io.ReadAll(r.Body)), &request))
		onSpan(request.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0].GetName())
	}))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"SDK_DISABLED": "", "METRICS_EXPORTER": "none", "TRACES_EXPORTER": "otlp", "TRACES_SAMPLER": "parentbased_always_on",
		"EXPORTER_OTLP_TRACES_ENDPOINT": server.URL, "EXPORTER_OTLP_TRACES_PROTOCOL": protocolHTTP, "EXPORTER_OTLP_TRACES_COMPRESSION": "none",
		"BSP_MAX_QUEUE_SIZE": "5", "BSP_MAX_EXPORT_BATCH_SIZE": "1",
	} {
		t.Setenv("OTEL_"+name, value)
	}
	return must.Get(New(t.Context(), "b0", "v1"))
}

func TestBlockedCollectorDoesNotBlockSpans(t *testing.T) {
	exported, unblock := make(chan string, 101), make(chan struct{})
	telemetry := newTracingTelemetry(t, func(name string) {
		exported <- name
		<-unblock
	})
	telemetry.RecordSpan("publish", traceparent, "a")
	<-exported
	for range 100 {
		telemetry.RecordSpan("publish", traceparent, "a")
	}
	close(unblock)
	must.Succeed(t, telemetry.Close(t.Context()))
	if len(exported) != 5 {
		t.Errorf("%d spans were queued while the collector was blocked, expected the queue size 5", len(exported))
	}
}

func TestSpanRequiresValidSampledParent(t *testing.T) {
	var names []string
	telemetry := newTracingTelemetry(t, func(name string) { names = append(names, name) })
	for _, parent := range []string{"", "invalid", traceparent[:54], traceparent[:53] + "00", traceparent[:36] + "0000000000000000-01"} {
		telemetry.RecordSpan("publish", parent, "a")
	}
	telemetry.RecordSpan("relay", traceparent, "a\xff") // a type that is not UTF-8 must not make the export fail
	must.Succeed(t, telemetry.Close(t.Context()))
	if !slices.Equal(names, []string{"relay"}) {
		t.Errorf("exported spans = %q, expected only relay", names)
	}
}

func TestResourceIsReadFromEnvironment(t *testing.T) {
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=overridden,site.name=far%20north")
	t.Setenv("OTEL_SERVICE_NAME", "relay")
	expected := `target_info{service_instance_id="b0",service_name="relay",service_version="v1",site_name="far north"} 1`
	if body := scrapeMetrics(newTestTelemetry(t)); !strings.Contains(body, expected) {
		t.Errorf("/metrics lacks the line %s:\n%s", expected, body)
	}
}

package telemetry

import (
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

func newTestTelemetry(t testing.TB) *Telemetry {
	t.Setenv("OTEL_SDK_DISABLED", "true") // disable export regardless of the environment
	telemetry, err := New(t.Context(), "b0", "v1")
	if err != nil {
		t.Fatal(err)
	}
	return telemetry
}

func scrapeMetrics(telemetry *Telemetry) string {
	recorder := httptest.NewRecorder()
	telemetry.Handler().ServeHTTP(recorder, httptest.NewRequest("GET", "/metrics", nil))
	return recorder.Body.String()
}

func TestMetrics(t *testing.T) {
	telemetry := newTestTelemetry(t)
	telemetry.RecordMatch(10, 25, time.Millisecond)
	telemetry.SetStatsSource(func() (*pb.StatsResponse, []*pb.Member) {
		return &pb.StatsResponse{Published: 7, SummaryFalseHits: 2, Dropped: map[string]uint64{"expired": 3}}, []*pb.Member{
			{Name: "b0", Self: true},
			{Name: "b\"1\n", State: "away", Link: &pb.LinkStats{RoundTrip: durationpb.New(time.Second / 2), BytesPerSecond: 8000}},
		}
	})
	body := scrapeMetrics(telemetry)
	for _, line := range []string{
		"fieldcast_published_total 7",
		"fieldcast_summary_false_hits_total 2",
		`fieldcast_dropped_total{reason="expired"} 3`,
		`fieldcast_dropped_total{reason="overflow"} 0`,
		"fieldcast_match_events_total 10",
		"fieldcast_match_candidates_total 25",
		"fieldcast_match_duration_seconds_sum 0.001",
		`fieldcast_peer_alive{peer="b\"1\n"} 0`,
		`fieldcast_link_round_trip_seconds{peer="b\"1\n"} 0.5`,
		`fieldcast_link_rate_bytes_per_second{peer="b\"1\n"} 8000`,
	} {
		if !strings.Contains(body, "\n"+line+"\n") {
			t.Errorf("/metrics lacks the line %s", line)
		}
	}
	if strings.Contains(body, `peer="b0"`) {
		t.Error("the broker is listed as its own peer")
	}
}

func TestLabelValuesAreBounded(t *testing.T) {
	telemetry := newTestTelemetry(t)
	var members []*pb.Member
	for i := range 2 * maxSeries {
		members = append(members, &pb.Member{Name: fmt.Sprint("b", i)})
	}
	telemetry.SetStatsSource(func() (*pb.StatsResponse, []*pb.Member) { return &pb.StatsResponse{}, members })
	if seriesCount := strings.Count(scrapeMetrics(telemetry), "\nfieldcast_peer_alive{"); seriesCount != maxSeries {
		t.Errorf("%d series, expected %d", seriesCount, maxSeries)
	}
}

func TestSelectProtocol(t *testing.T) {
	for variables, expected := range map[string]string{
		"":                                 "",
		"EXPORTER_OTLP_PROTOCOL=grpc":      "",
		"EXPORTER_OTLP_METRICS_ENDPOINT=x": "",
		"EXPORTER_OTLP_ENDPOINT=x":         protocolHTTP,
		"TRACES_EXPORTER=otlp":             protocolHTTP,
		"TRACES_EXPORTER=zipkin":           "error",
		"EXPORTER_OTLP_ENDPOINT=x SDK_DISABLED=true":                         "",
		"EXPORTER_OTLP_ENDPOINT=x TRACES_EXPORTER=none":                      "",
		"EXPORTER_OTLP_ENDPOINT=x EXPORTER_OTLP_PROTOCOL=http/json":          "error",
		"EXPORTER_OTLP_TRACES_ENDPOINT=x EXPORTER_OTLP_TRACES_PROTOCOL=grpc": protocolGRPC,
	} {
		t.Run(variables, func(t *testing.T) {
			for assignment := range strings.FieldsSeq("SDK_DISABLED TRACES_EXPORTER EXPORTER_OTLP_ENDPOINT EXPORTER_OTLP_PROTOCOL " +
				"EXPORTER_OTLP_TRACES_ENDPOINT EXPORTER_OTLP_TRACES_PROTOCOL " + variables) {
				name, value, _ := strings.Cut(assignment, "=")
				t.Setenv("OTEL_"+name, value)
			}
			actual, err := selectProtocol("TRACES")
			if err != nil {
				actual = "error"
			}
			if actual != expected {
				t.Errorf("selectProtocol = %q, expected %q", actual, expected)
			}
		})
	}
}

func TestNoExportersWithoutEnvironmentVariables(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	if metricExporter, spanExporter, err := newExporters(t.Context()); metricExporter != nil || spanExporter != nil || err != nil {
		t.Errorf("newExporters = %v, %v, %v; expected nil, nil, nil", metricExporter, spanExporter, err)
	}
}

func BenchmarkRecordMatch(b *testing.B) {
	telemetry := newTestTelemetry(b)
	b.ReportAllocs()
	for b.Loop() {
		telemetry.RecordMatch(256, 256, 10*time.Microsecond)
	}
}

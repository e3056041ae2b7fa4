package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// The supported values of OTEL_EXPORTER_OTLP_PROTOCOL.
const (
	protocolGRPC = "grpc"
	protocolHTTP = "http/protobuf"
)

// newExporters returns the OTLP exporters that the environment enables; either may be
// nil. They read their endpoints, headers, certificates and timeouts from the environment.
func newExporters(ctx context.Context) (metricExporter sdkmetric.Exporter, spanExporter sdktrace.SpanExporter, err error) {
	metricsProtocol, err := selectProtocol("METRICS")
	if err != nil {
		return nil, nil, err
	}
	tracesProtocol, err := selectProtocol("TRACES")
	if err != nil {
		return nil, nil, err
	}
	switch metricsProtocol {
	case protocolGRPC:
		metricExporter, err = otlpmetricgrpc.New(ctx)
	case protocolHTTP:
		metricExporter, err = otlpmetrichttp.New(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	switch tracesProtocol {
	case protocolGRPC:
		spanExporter, err = otlptracegrpc.New(ctx)
	case protocolHTTP:
		spanExporter, err = otlptracehttp.New(ctx)
	}
	return metricExporter, spanExporter, err
}

// selectProtocol returns the OTLP protocol for signal, which is "METRICS" or "TRACES",
// or "" if that signal is not exported. Unlike in the OpenTelemetry SDK, export is
// disabled when no environment variable is set.
func selectProtocol(signal string) (string, error) {
	getOTLPSetting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	exporterVariable := "OTEL_" + signal + "_EXPORTER"
	switch exporter := strings.ToLower(os.Getenv(exporterVariable)); {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"),
		exporter == "none",
		exporter == "prometheus" && signal == "METRICS", // /metrics is always served
		exporter == "" && getOTLPSetting("ENDPOINT") == "":
		return "", nil
	case exporter != "" && exporter != "otlp":
		return "", fmt.Errorf("%s is %q; use otlp or none", exporterVariable, exporter)
	}
	protocol := cmp.Or(getOTLPSetting("PROTOCOL"), protocolHTTP)
	if protocol != protocolGRPC && protocol != protocolHTTP {
		return "", fmt.Errorf("the OTLP protocol is %q; set OTEL_EXPORTER_OTLP_PROTOCOL to %s or %s", protocol, protocolGRPC, protocolHTTP)
	}
	return protocol, nil
}

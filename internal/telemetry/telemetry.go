// Package telemetry reports a broker's metrics and spans through OpenTelemetry.
//
// Invariant: nothing is exported unless an OTEL_ environment variable enables it,
// and no code in this package runs per event unless that event is traced. Counters
// are read from the broker only when metrics are collected.
//
// A nil *Telemetry is valid and records nothing.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const (
	instrumentationScope = "github.com/fieldcast/fieldcast"
	// maxSeries limits the label sets of one metric. Further ones are summed under otel_metric_overflow.
	maxSeries = 256
)

// Telemetry records and exports one broker's metrics and spans.
type Telemetry struct {
	brokerName     string
	handler        http.Handler
	meterProvider  *sdkmetric.MeterProvider
	matchMetrics   matchMetrics
	statsSource    atomic.Pointer[func() (*pb.StatsResponse, []*pb.Member)]
	tracerProvider *sdktrace.TracerProvider // nil unless spans are exported
	tracer         trace.Tracer
}

// New configures telemetry for brokerName from the standard OTEL_ environment variables.
func New(ctx context.Context, brokerName, version string) (*Telemetry, error) {
	serviceResource, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "fieldcast"),
		attribute.String("service.instance.id", brokerName),
		attribute.String("service.version", version),
	), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("reading OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	prometheusReader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	options := []sdkmetric.Option{sdkmetric.WithResource(serviceResource), sdkmetric.WithReader(prometheusReader), sdkmetric.WithCardinalityLimit(maxSeries)}
	metricExporter, spanExporter, err := newExporters(ctx)
	if err != nil {
		return nil, err
	}
	if metricExporter != nil {
		options = append(options, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(metricExporter)))
	}
	t := &Telemetry{
		brokerName:    brokerName,
		handler:       promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		meterProvider: sdkmetric.NewMeterProvider(options...),
	}
	if spanExporter != nil {
		t.tracerProvider = sdktrace.NewTracerProvider(sdktrace.WithResource(serviceResource), sdktrace.WithBatcher(spanExporter))
		t.tracer = t.tracerProvider.Tracer(instrumentationScope)
	}
	if err := t.registerMetrics(t.meterProvider.Meter(instrumentationScope)); err != nil {
		return nil, errors.Join(err, t.Close(ctx))
	}
	return t, nil
}

// Handler returns an HTTP handler that serves the metrics in the Prometheus exposition format.
func (t *Telemetry) Handler() http.Handler {
	if t == nil {
		return http.NotFoundHandler()
	}
	return t.handler
}

// IsTracing reports whether spans are exported. If not, callers can skip looking for trace context.
func (t *Telemetry) IsTracing() bool { return t != nil && t.tracerProvider != nil }

var spanKinds = map[string]trace.SpanKind{"publish": trace.SpanKindProducer, "deliver": trace.SpanKindConsumer}

// RecordSpan records a span for an event of eventType at this broker. operation is "publish",
// "relay" or "deliver", and traceparent is the event's W3C trace context. Brokers do not
// modify traceparent, so every span is a child of the publisher's, and by default the
// publisher's sampled flag determines whether it is exported.
func (t *Telemetry) RecordSpan(operation, traceparent, eventType string) {
	if !t.IsTracing() {
		return
	}
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": traceparent})
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return
	}
	_, span := t.tracer.Start(ctx, operation, trace.WithSpanKind(spanKinds[operation]), trace.WithAttributes(
		attribute.String("messaging.system", "fieldcast"),
		attribute.String("messaging.destination.name", eventType),
		attribute.String("fieldcast.broker", t.brokerName),
	))
	span.End()
}

// Close flushes pending metrics and spans, and gives up when ctx is done.
func (t *Telemetry) Close(ctx context.Context) error {
	if t == nil {
		return nil
	}
	var err error
	if t.tracerProvider != nil {
		err = t.tracerProvider.Shutdown(ctx)
	}
	return errors.Join(err, t.meterProvider.Shutdown(ctx))
}

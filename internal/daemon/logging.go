package daemon

import (
	"io"
	"log/slog"

	"go.opentelemetry.io/otel"
)

// SetUpLogging returns a logger that writes to w, and installs it as the default of slog and OpenTelemetry.
func SetUpLogging(w io.Writer, level slog.Level, useJSON bool) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	logger := slog.New(slog.NewTextHandler(w, options))
	if useJSON {
		logger = slog.New(slog.NewJSONHandler(w, options))
	}
	slog.SetDefault(logger)
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("telemetry failed", "error", err) }))
	return logger
}

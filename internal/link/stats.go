package link

import "time"

// Stats describes a link.
type Stats struct {
	// BytesSent and BytesReceived count frames over all connections. They exclude TLS and TCP overhead.
	BytesSent, BytesReceived uint64
	// IsEstablished is true if the link has a connection. Otherwise the remaining fields are zero.
	IsEstablished bool
	SmoothedRTT   time.Duration
	// BytesPerSecond is the measured delivery rate. It is below the capacity of a path that was never full.
	BytesPerSecond float64
	IsCompressing  bool
}

// Stats returns the link's counters and measurements.
func (l *Link) Stats() Stats {
	stats := Stats{BytesSent: l.bytesSent, BytesReceived: l.bytesReceived}
	if c := l.conn; c != nil {
		stats.IsEstablished = true
		stats.SmoothedRTT = c.window.SmoothedRTT()
		stats.BytesPerSecond = c.window.Rate()
		stats.IsCompressing = c.isCompressing
	}
	return stats
}

package gossip

import (
	"log/slog"
	"regexp"
	"strings"
	"time"
)

// keyMismatchPattern matches memberlist's log messages, on either side, when the keys differ or only one side has a key.
var keyMismatchPattern = regexp.MustCompile(`(?i)no installed keys|encryption is (not )?configured`)

// logWriter forwards memberlist's log to logger. memberlist's errors are expected on an intermittent
// link, so they are logged at debug level. A key mismatch is logged as an error, at most once a minute.
type logWriter struct {
	logger        *slog.Logger
	nextErrorTime time.Time // needs no lock, because log.Logger serializes calls to Write
}

func (w *logWriter) Write(p []byte) (int, error) {
	line := strings.TrimSpace(string(p))
	if keyMismatchPattern.MatchString(line) && !time.Now().Before(w.nextErrorTime) {
		w.nextErrorTime = time.Now().Add(time.Minute)
		w.logger.Error("another broker has a different gossip key, or only one of the two has a key; "+
			"use certificates of the same cluster on both", "detail", line)
	} else {
		w.logger.Debug(line)
	}
	return len(p), nil
}

package cli

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
)

// maxTerminalRejections limits the rejections that are printed to a terminal. A file or a pipe receives all of them.
const maxTerminalRejections = 50

// rejectionLog prints and counts the records that are invalid or that the broker rejected. It is safe for concurrent use.
type rejectionLog struct {
	env       *Env
	inputName string
	count     atomic.Uint64
}

func (l *rejectionLog) reportRecord(position ingest.Position, reason string) {
	switch count := l.count.Add(1); {
	case count <= maxTerminalRejections || !isTerminal(l.env.Stderr):
		l.env.logf("%s: %v: %s", l.inputName, position, reason)
	case count == maxTerminalRejections+1:
		l.env.logf("%s: further bad records are not shown; redirect standard error to a file to see them all", l.inputName)
	}
}

// startProgressDisplay shows the progress of reader and publisher in the status line, until stop is called.
func startProgressDisplay(env *Env, reader *ingest.Reader, publisher *client.Publisher) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		ticks := time.Tick(500 * time.Millisecond)
		for {
			select {
			case <-done:
				env.setStatusLine("")
				return
			case <-ticks:
			}
			if fraction, ok := reader.Progress(); ok {
				env.setStatusLine(fmt.Sprintf("%3.0f%%  %s", 100*fraction, formatCount(publisher.Accepted(), "event")))
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
	}
}

package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	takDeviceCount   = 500
	takPeriod        = 2 * time.Second
	takRoundCount    = 6 // the first round creates each device's mailbox; it is verified but not timed
	takTargetLatency = 100 * time.Millisecond
)

func init() {
	registerComparison(comparison{name: "tak", against: "a target of 100 ms", unit: "ms at p99", lowerIsBetter: true, run: measureTAKLatency})
}

// measureTAKLatency returns the p99 latency in milliseconds when every TAK (Team Awareness Kit) device reports its
// position to all the others, over TCP without TLS.
func measureTAKLatency(e *runEnv) (ours, target float64, err error) {
	addrs, err := findFreeAddresses(1)
	if err != nil {
		return 0, 0, err
	}
	if _, err := e.startBroker("tak", "--cot", addrs[0]); err != nil {
		return 0, 0, err
	}
	conns := make([]net.Conn, takDeviceCount)
	for i := range conns {
		if err := e.waitUntil(func() (err error) { conns[i], err = net.Dial("tcp", addrs[0]); return err }); err != nil {
			return 0, 0, err
		}
		e.addCleanup(func() { _ = conns[i].Close() })
	}
	start := time.Now().Add(time.Second)
	latencies := make([][]time.Duration, takDeviceCount)
	ctx, cancel := context.WithTimeout(e.ctx, takRoundCount*takPeriod+10*time.Second)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for i, conn := range conns {
		context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
		group.Go(func() (err error) {
			latencies[i], err = receiveTAKReports(conn, i, start)
			return err
		})
	}
	group.Go(func() error {
		for sequence := range takRoundCount * takDeviceCount {
			time.Sleep(time.Until(computeTAKSendTime(start, sequence)))
			if _, err := conns[sequence%takDeviceCount].Write(formatTAKReport(sequence)); err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return 0, 0, err
	}
	return computeQuantile(slices.Concat(latencies...), 0.99).Seconds() * 1e3, takTargetLatency.Seconds() * 1e3, nil
}

// computeTAKSendTime returns the scheduled send time of the report with sequence. Latency is measured from this time,
// so it includes any delay in the sender.
func computeTAKSendTime(start time.Time, sequence int) time.Time {
	return start.Add(time.Duration(sequence) * takPeriod / takDeviceCount)
}

// formatTAKReport returns a position report of the size that the ATAK app sends, with sequence in its last element.
func formatTAKReport(sequence int) []byte {
	now := time.Now().UTC()
	return fmt.Appendf(nil, `<?xml version="1.0"?>`+"\n"+`<event version="2.0" uid="ANDROID-%016[1]d" type="a-f-G-U-C" how="m-g" time="%[2]s" start="%[2]s" stale="%[3]s">`+
		`<point lat="47.%06[4]d" lon="8.%06[1]d" hae="412.5" ce="4.9" le="9999999.0"/><detail><takv device="Phone" platform="ATAK-CIV" os="34" version="5.2.0"/>`+
		`<contact callsign="UNIT-%[1]d" endpoint="*:-1:stcp"/><uid Droid="UNIT-%[1]d"/><precisionlocation geopointsrc="GPS" altsrc="GPS"/>`+
		`<__group name="Blue" role="Team Member"/><status battery="80"/><track speed="1.4" course="270.0"/><n>%06[4]d</n></detail></event>`,
		sequence%takDeviceCount, now.Format(time.RFC3339Nano), now.Add(time.Minute).Format(time.RFC3339Nano), sequence)
}

// receiveTAKReports reads conn until it has received each report of the other devices exactly once, and returns their
// latencies.
func receiveTAKReports(conn net.Conn, device int, start time.Time) ([]time.Duration, error) {
	const sequenceDigits, expectedCount = 6, takRoundCount * (takDeviceCount - 1)
	suffix := []byte("</n></detail></event>")
	latencies, seen := make([]time.Duration, 0, expectedCount), make([]bool, takRoundCount*takDeviceCount)
	buffer, bufferedBytes := make([]byte, 32<<10), 0
	for receivedCount := 0; receivedCount < expectedCount; {
		size, err := conn.Read(buffer[bufferedBytes:])
		if err != nil {
			return nil, fmt.Errorf("device %d received %d of %d reports: %w", device, receivedCount, expectedCount, err)
		}
		now, unparsed := time.Now(), buffer[:bufferedBytes+size]
		for offset := bytes.Index(unparsed, suffix); offset >= sequenceDigits; offset = bytes.Index(unparsed, suffix) {
			sequence, err := strconv.Atoi(string(unparsed[offset-sequenceDigits : offset]))
			if err != nil || seen[sequence] || sequence%takDeviceCount == device {
				return nil, fmt.Errorf("device %d received report %s, which is malformed, a duplicate or its own", device, unparsed[offset-sequenceDigits:offset])
			}
			seen[sequence] = true
			unparsed = unparsed[offset+len(suffix):]
			receivedCount++
			if sequence >= takDeviceCount {
				latencies = append(latencies, now.Sub(computeTAKSendTime(start, sequence)))
			}
		}
		bufferedBytes = copy(buffer, unparsed)
	}
	return latencies, nil
}

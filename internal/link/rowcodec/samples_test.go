package rowcodec

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/cli/ingest"
)

// maxSampleRows limits the rows that are read from each file.
const maxSampleRows = 4000

// readBatches returns a file's first rows, in batches of about 8 KB.
func readBatches(t *testing.T, name string) (batches []*event.Rows) {
	file, err := os.Open(filepath.Join("../../../../shared/data", name))
	if err != nil {
		t.Skip("the sample data is not available")
	}
	defer func() { _ = file.Close() }()
	reader, err := ingest.Open(t.Context(), file, name, ingest.Options{Type: "sample"})
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	var builder event.Builder
	for range maxSampleRows {
		e, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		builder.Add(e)
		if builder.Size() >= 8<<10 {
			batches = append(batches, builder.Finish())
		}
	}
	return append(batches, builder.Finish())
}

// measureZstdSize returns the size of messages after compression with a link's zstd settings.
func measureZstdSize(t *testing.T, messages [][]byte) int {
	var out bytes.Buffer
	w, err := zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	if err != nil {
		t.Fatal(err)
	}
	for _, message := range messages {
		_, err := w.Write(message)
		if err = errors.Join(err, w.Flush()); err != nil {
			t.Fatal(err)
		}
	}
	return out.Len()
}

func TestSamplesRoundTripAndCompressBetterThanZstd(t *testing.T) {
	for _, name := range []string{"aircraft.jsonl", "asos.csv", "fires.csv", "metars.csv", "quakes.csv", "quakes.geojson", "ships.csv", "synop.csv"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var s stream
			var encoder event.Encoder
			var packed, encoded [][]byte
			rowCount, packedBytes := 0, 0
			for _, rows := range readBatches(t, name) {
				packed = append(packed, encoder.AppendRows(encoder.Begin(nil), rows, rows.All()))
				encoded = append(encoded, s.roundTrip(t, rows, rows.All()))
				rowCount, packedBytes = rowCount+rows.Len(), packedBytes+len(packed[len(packed)-1])
			}
			zstdBytes, combinedBytes := measureZstdSize(t, packed), measureZstdSize(t, encoded)
			divideByRowCount := func(bytes int) float64 { return float64(bytes) / float64(rowCount) }
			t.Logf("%s, bytes per row: %.0f packed, %.1f with zstd, %.1f with rowcodec and zstd", name, divideByRowCount(packedBytes), divideByRowCount(zstdBytes), divideByRowCount(combinedBytes))
			if combinedBytes > zstdBytes*2/3 {
				t.Errorf("%d bytes with rowcodec and zstd, expected at most 2/3 of the %d with zstd alone", combinedBytes, zstdBytes)
			}
		})
	}
}

package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
)

// formatEvent returns the attributes, key and time of e in a syntax that shows each kind:
// "text", @time, 1f for a floating-point number and 1 for an integer.
func formatEvent(e *event.Event) string {
	var parts []string
	for name, v := range e.Attributes {
		format := map[event.Kind]string{event.KindText: "%s=%q", event.KindTime: "%s=@%s", event.KindNumber: "%s=%sf"}[v.Kind()]
		if format == "" {
			format = "%s=%s"
		}
		parts = append(parts, fmt.Sprintf(format, name, v.String()))
	}
	if e.Key != "" {
		parts = append(parts, "key:"+e.Key)
	}
	if !e.Time.IsZero() {
		parts = append(parts, "time:"+e.Time.UTC().Format(time.RFC3339Nano))
	}
	return strings.Join(parts, " ")
}

type readResult struct {
	records  []string // formatEvent of each valid record, or "!" and the position of an invalid one
	messages string   // all notes and errors
	err      error    // the fatal error, if any
}

func readAll(ctx context.Context, input io.Reader, fileName string, options Options) (result readResult) {
	if options.Type == "" {
		options.Type = "t"
	}
	options.OnNote = func(message string) { result.messages += message + "\n" }
	reader, err := Open(ctx, input, fileName, options)
	if err == nil {
		defer reader.Close()
	}
	for err == nil {
		var e *event.Event
		e, _, err = reader.Next()
		if recordErr, ok := errors.AsType[*RecordError](err); ok {
			result.records = append(result.records, "!"+recordErr.Position.String())
			result.messages += recordErr.Error() + "\n"
			err = nil
		} else if err == nil {
			result.records = append(result.records, formatEvent(e))
		}
	}
	if !errors.Is(err, io.EOF) {
		result.err = err
		result.messages += err.Error()
	}
	return result
}

// createTempFile returns a regular file with the given contents, open for reading.
func createTempFile(t testing.TB, contents string) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	return openFile(t, path)
}

func openFile(t testing.TB, path string) *os.File {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file
}

type testCase struct {
	name    string
	input   string
	options Options
	// expected is readResult.records joined by " | ", followed by "rejected" if there is a fatal error.
	expected string
	// expectedMessage is a substring of readResult.messages.
	expectedMessage string
}

// runTestCases reads the input of each test case twice: as a regular file and as a stream.
func runTestCases(t *testing.T, tests []testCase) {
	t.Helper()
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			for _, input := range []io.Reader{createTempFile(t, test.input), strings.NewReader(test.input)} {
				result := readAll(t.Context(), input, "", test.options)
				actual := strings.Join(result.records, " | ")
				if result.err != nil {
					actual += "rejected"
				}
				if actual != test.expected || !strings.Contains(result.messages, test.expectedMessage) {
					t.Fatalf("reading from %T:\nactual   %s\nexpected %s\nmessages = %q, expected to contain %q", input, actual, test.expected, result.messages, test.expectedMessage)
				}
			}
		})
	}
}

func withTableOptions(table TableOptions) Options { return Options{Table: table} }

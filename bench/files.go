package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	fileRowCount = 1_000_000
	// convertScript is the baseline. It only converts the format: it infers no types and uses no network.
	convertScript = `import csv, json, sys
with open(sys.argv[1], newline="", encoding="utf-8") as rows, open(sys.argv[2], "w") as out:
    for row in csv.DictReader(rows):
        out.write(json.dumps(row) + "\n")`
)

func init() {
	registerComparison(comparison{name: "files", against: "Python's csv and json, converting only", unit: "rows/s", run: measureFileConversion})
}

// measureFileConversion returns the rows per second of converting CSV to JSON Lines, through `client pub`, a broker
// and `client sub`, and with convertScript.
func measureFileConversion(e *runEnv) (ours, peer float64, err error) {
	python, err := exec.LookPath("python3")
	if err != nil {
		return 0, 0, fmt.Errorf("%w: python3 is not on the PATH", errSkipped)
	}
	quakes, err := e.findDataFile("quakes.csv")
	if err != nil {
		return 0, 0, err
	}
	sample, err := os.ReadFile(quakes)
	if err != nil {
		return 0, 0, err
	}
	inputPath, outputPath := filepath.Join(e.tempDirectory, "quakes.csv"), filepath.Join(e.tempDirectory, "quakes.jsonl")
	if err := os.WriteFile(inputPath, repeatRows(sample), 0o600); err != nil {
		return 0, 0, err
	}
	elapsed, err := convertThroughBroker(e, inputPath, outputPath)
	if err = cmp.Or(err, verifyAndRemoveOutput(outputPath, `{"type":`)); err != nil {
		return 0, 0, err
	}
	if err := warmPageCache(outputPath); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	if output, err := exec.CommandContext(e.ctx, python, "-c", convertScript, inputPath, outputPath).CombinedOutput(); err != nil {
		return 0, 0, fmt.Errorf("python3: %w\n%s", err, output)
	}
	return fileRowCount / elapsed.Seconds(), fileRowCount / time.Since(start).Seconds(), verifyAndRemoveOutput(outputPath, `{"time":`)
}

// repeatRows returns the header of the CSV table, followed by its rows repeated up to fileRowCount.
func repeatRows(table []byte) []byte {
	lines := bytes.Split(bytes.TrimSpace(table), []byte{'\n'})
	repeated := append(bytes.Clone(lines[0]), '\n')
	for i := range fileRowCount {
		repeated = append(append(repeated, lines[1+i%max(len(lines)-1, 1)]...), '\n')
	}
	return repeated
}

// warmPageCache writes and removes a file at path that is larger than either output. In a virtual machine, the first
// access to each memory page is slow. Without this warmup only the first measurement would pay that cost, because the
// second reuses its pages.
func warmPageCache(path string) error {
	file, err := os.Create(path)
	block := make([]byte, 1<<20)
	for written := 0; err == nil && written < 500*fileRowCount; written += len(block) {
		_, err = file.Write(block)
	}
	return cmp.Or(err, file.Close(), os.Remove(path))
}

// convertThroughBroker returns the time from the start of `client pub` to the exit of `client sub`.
func convertThroughBroker(e *runEnv, inputPath, outputPath string) (time.Duration, error) {
	program, err := e.buildProgram(clientPackage)
	if err != nil {
		return 0, err
	}
	broker, err := e.startBroker("files")
	if err != nil {
		return 0, err
	}
	defer broker.stop()
	if err := warmPageCache(outputPath); err != nil {
		return 0, err
	}
	file, err := os.Create(outputPath)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	sub := exec.CommandContext(e.ctx, program, "--server", broker.addr, "sub", "report.quake", "--json", "--idle", "30s", "--count", strconv.Itoa(fileRowCount))
	sub.Stdout = file
	stderr, err := sub.StderrPipe()
	if err = cmp.Or(err, sub.Start()); err != nil {
		return 0, err
	}
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.HasPrefix(line, "ready") {
		return 0, errors.Join(fmt.Errorf("sub is not ready: %s", line), sub.Wait())
	}
	start := time.Now()
	if output, err := exec.CommandContext(e.ctx, program, "--server", broker.addr, "pub", "report.quake", inputPath).CombinedOutput(); err != nil {
		return 0, errors.Join(fmt.Errorf("pub: %w\n%s", err, output), sub.Process.Kill(), sub.Wait())
	}
	err = sub.Wait()
	return time.Since(start), err
}

// verifyAndRemoveOutput checks that exactly fileRowCount lines of the file at path start with prefix, and then removes
// the file.
func verifyAndRemoveOutput(path, prefix string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	matchedCount, scanner := 0, bufio.NewScanner(file)
	for scanner.Scan() {
		if bytes.HasPrefix(scanner.Bytes(), []byte(prefix)) {
			matchedCount++
		}
	}
	if matchedCount != fileRowCount {
		return fmt.Errorf("%s has %d rows, expected %d", path, matchedCount, fileRowCount)
	}
	return cmp.Or(scanner.Err(), os.Remove(path))
}

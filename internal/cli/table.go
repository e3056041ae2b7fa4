package cli

import (
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// writeTable writes rows in aligned columns, with control characters escaped. It omits each column
// that is empty in all rows below rows[0], unless there are no such rows.
func writeTable(out io.Writer, rows [][]string) error {
	isVisible := make([]bool, len(rows[0]))
	for i := range isVisible {
		isVisible[i] = len(rows) == 1 || slices.ContainsFunc(rows[1:], func(row []string) bool { return row[i] != "" })
	}
	var aligned strings.Builder // writes to it cannot fail
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if isVisible[i] {
				_, _ = io.WriteString(table, escapeControls(cell)+"\t")
			}
		}
		_, _ = io.WriteString(table, "\n")
	}
	_ = table.Flush()
	for line := range strings.Lines(aligned.String()) {
		if _, err := io.WriteString(out, strings.TrimRight(line, " \n")+"\n"); err != nil {
			return err
		}
	}
	return nil
}

package cli

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/fuzzy"
)

// FormatError returns the text of err for a terminal: with control characters escaped, and with
// an excerpt of the filter if err is a syntax error in one.
func FormatError(err error) string {
	text := escapeControls(err.Error())
	if excerptErr, ok := errors.AsType[excerptError](err); ok {
		text += excerptErr.excerpt
	}
	return text
}

// excerptError is an error in a filter.
type excerptError struct {
	error
	excerpt string // two lines: part of the filter, and a caret below the error's column
}

func (e excerptError) Unwrap() error { return e.error }

// addFilterExcerpt wraps err in an excerptError if it refers to a column of filter. Otherwise it returns err.
func addFilterExcerpt(err error, filter string) error {
	column := 0
	if localErr, ok := errors.AsType[*fuzzy.Error](err); ok {
		column = localErr.Column
	} else if brokerErr, ok := errors.AsType[*client.FilterError](err); ok {
		column = brokerErr.Column
	}
	if column < 1 {
		return err
	}
	const contextRunes = 50 // on each side of the column
	runes := []rune(filter)
	index := min(column-1, len(runes))
	before := escapeControls(string(runes[max(index-contextRunes, 0):index]))
	after := escapeControls(string(runes[index:min(index+contextRunes, len(runes))]))
	return excerptError{err, fmt.Sprintf("\n  %s%s\n  %s^", before, after, strings.Repeat(" ", utf8.RuneCountInString(before)))}
}

package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// byteSize is a positive number of bytes, written as 4096, 64MiB or 2GB.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	byteCount, err := humanize.ParseBytes(string(text))
	if err != nil || byteCount == 0 || byteCount > math.MaxInt64 {
		return fmt.Errorf("%q is not a size above 0; write it like 64MiB or 2GB", text)
	}
	*s = byteSize(byteCount)
	return nil
}

// String formats s without a space or a zero fraction, as in 64MiB.
func (s byteSize) String() string {
	return strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(s)))
}

// positiveInt is an integer flag that rejects zero and negative values.
type positiveInt int

func (c *positiveInt) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n <= 0 {
		return fmt.Errorf("%q is not an integer above 0", text)
	}
	*c = positiveInt(n)
	return nil
}

package main

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/fieldcast/fieldcast/fuzzy"
)

// normalizeArgs moves the flags in args after the positional arguments, because kong ends a variadic
// argument at the first flag. It also converts "help COMMAND" and an empty command line to --help.
// If args contains an unknown flag or "--", it is returned unchanged.
func normalizeArgs(model *kong.Application, args []string) []string {
	takesValue := map[string]bool{"-h": false}
	_ = kong.Visit(model, func(node kong.Visitable, next kong.Next) error { // this visitor never fails
		if flag, ok := node.(*kong.Flag); ok {
			takesValue["--"+flag.Name] = !flag.IsBool()
		}
		return next(nil)
	})
	var positionals, flags []string
	for i := 0; i < len(args); i++ {
		if args[i] == "-" || !strings.HasPrefix(args[i], "-") {
			positionals = append(positionals, args[i])
			continue
		}
		name, _, hasInlineValue := strings.Cut(args[i], "=")
		needsValue, isKnown := takesValue[name]
		if !isKnown {
			return args
		}
		flags = append(flags, args[i])
		if needsValue && !hasInlineValue && i+1 < len(args) {
			i++
			flags = append(flags, args[i])
		}
	}
	switch {
	case len(args) == 0:
		return []string{"--help"}
	case len(positionals) > 0 && positionals[0] == "help":
		return append(positionals[1:], "--help")
	}
	return append(positionals, flags...)
}

// decodeDuration parses a duration flag into target. It accepts the syntax of time.ParseDuration,
// and also days, as filters and the catalog do.
func decodeDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		nanoseconds, err := fuzzy.ScaleTime.ParseTolerance(text)
		if err != nil || nanoseconds >= math.MaxInt64 {
			return fmt.Errorf("%.40q is not a valid duration; write it like 500ms, 90s, 1h30m or 7d", text)
		}
		d = time.Duration(nanoseconds)
	}
	target.SetInt(int64(d))
	return nil
}

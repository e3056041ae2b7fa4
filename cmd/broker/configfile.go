package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"

	"github.com/fieldcast/fieldcast/internal/base/strictyaml"
)

// configFile is the type of the --config flag.
type configFile string

// addConfigFileResolver makes the file that --config names supply the flags that
// neither the command line nor the environment sets.
func addConfigFileResolver(ctx *kong.Context) error {
	var path configFile
	for _, flag := range ctx.Flags() {
		if value, ok := ctx.FlagValue(flag).(configFile); ok {
			path = value
		}
	}
	if path == "" {
		return nil
	}
	commands := ctx.Model.Children
	serveNode := commands[slices.IndexFunc(commands, func(n *kong.Node) bool { return n.Name == "serve" })]
	values, err := parseConfigFile(string(path), serveNode.Flags)
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	ctx.AddResolver(kong.ResolverFunc(func(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		if slices.ContainsFunc(flag.Envs, func(name string) bool { _, isSet := os.LookupEnv(name); return isSet }) {
			return nil, nil
		}
		return values[flag.Name], nil
	}))
	return nil
}

// parseConfigFile returns the values in the YAML file at path, by flag name. Every value
// stays a string, so that a name such as 007 is not converted to a number.
func parseConfigFile(path string, flags []*kong.Flag) (map[string]any, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var nodes map[string]yaml.Node
	if err := strictyaml.Unmarshal(data, &nodes); err != nil {
		return nil, err
	}
	values := map[string]any{}
	for key, node := range nodes {
		flagIndex := slices.IndexFunc(flags, func(f *kong.Flag) bool { return f.Name == key })
		var text string
		var list []string
		switch {
		case flagIndex < 0 || key == "config":
			return nil, fmt.Errorf("line %d: unknown key %q; the keys are the flags in `broker serve --help`, without the leading dashes", node.Line, key)
		case node.ShortTag() == "!!null":
		case node.Decode(&text) == nil:
			values[key] = text
		case flags[flagIndex].IsSlice() && node.Decode(&list) == nil:
			values[key] = kong.JoinEscaped(list, ',')
		default:
			return nil, fmt.Errorf("line %d: %q must be a scalar; quote the value if it contains brackets", node.Line, key)
		}
	}
	return values, nil
}

// findMisspelledVariables maps each variable in environ whose name is one edit away from
// a flag's variable to that variable. Unknown variables cannot be rejected, because
// other programs set variables with the same prefix.
func findMisspelledVariables(environ []string, flags []*kong.Flag) map[string]string {
	var knownNames []string
	for _, flag := range flags {
		knownNames = append(knownNames, flag.Envs...)
	}
	suggestions := map[string]string{}
	for _, assignment := range environ {
		name, _, _ := strings.Cut(assignment, "=")
		i := slices.IndexFunc(knownNames, func(known string) bool { return levenshtein.ComputeDistance(name, known) == 1 })
		if i >= 0 && !slices.Contains(knownNames, name) {
			suggestions[name] = knownNames[i]
		}
	}
	return suggestions
}

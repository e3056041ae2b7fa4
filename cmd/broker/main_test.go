package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

func parseArgs(t *testing.T, args ...string) (*rootCommand, error) {
	root := &rootCommand{}
	_, err := newParser(t.Context(), root, t.Output()).Parse(args)
	return root, err
}

// runCommand runs a command line and returns its output, or "error: " followed by its error.
func runCommand(t *testing.T, args ...string) string {
	var output strings.Builder
	command, err := newParser(t.Context(), &rootCommand{}, &output).Parse(args)
	if err == nil {
		err = command.Run()
	}
	if err != nil {
		return "error: " + err.Error()
	}
	return output.String()
}

func assertContains(t *testing.T, actual, expected string) {
	t.Helper()
	if !strings.Contains(actual, expected) {
		t.Errorf("actual %q, expected it to contain %q", actual, expected)
	}
}

func writeTempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagOverridesEnvironmentOverridesConfigFile(t *testing.T) {
	t.Setenv("FIELDCAST_CONFIG", writeTempFile(t, "name: 007\nsite: file\ndata: file\njoin: [a:1, '[::1]:2']\nno-relay: true\nprofile: radio\ndisk: 2GB\nhold: 1h\ncatalog:\n"))
	t.Setenv("FIELDCAST_SITE", "variable")
	t.Setenv("FIELDCAST_DATA", "variable")
	t.Setenv("FIELDCAST_MAX_SUBSCRIPTIONS", "7")
	root, err := parseArgs(t, "serve", "--data", "flag")
	if err != nil {
		t.Fatal(err)
	}
	actual := root.Serve.buildDaemonConfig().Broker
	expected := broker.Config{
		Name: "007", Site: "variable", Data: "flag", Join: []string{"a:1", "[::1]:2"}, NoRelay: true, Radio: true,
		Listen: broker.DefaultListen, Gossip: broker.DefaultGossip, Version: actual.Version,
		MemoryBytes: broker.DefaultMemoryBytes, DiskBytes: 2e9, StateBytes: 64 << 20, Hold: time.Hour,
		Limits: broker.Limits{Event: event.DefaultLimits, Filter: fuzzy.DefaultLimits, Subscriptions: 7},
	}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("broker config:\nactual   %+v\nexpected %+v", actual, expected)
	}
}

func TestInvalidConfigFilesAreRejected(t *testing.T) {
	for text, expected := range map[string]string{
		"site: a\nlisen: b":      `line 2: unknown key "lisen"`,
		"config: other":          "unknown key",
		"site: [a]":              "must be a scalar",
		"site: a\nsite: b":       "already defined",
		"memory: lots":           "is not a size",
		"max-attributes: 0":      "above 0",
		"hold: -1h":              "make it positive",
		"disk: 500":              "as in 500MiB",
		"profile: fast":          "must be one of",
		"insecure: maybe":        "bool value must be",
		"site: a\n---\nlisen: b": "more than one",
	} {
		_, err := parseArgs(t, "serve", "--config", writeTempFile(t, text))
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("config file %q: error = %v, expected it to contain %q", text, err, expected)
		}
	}
}

func TestFindMisspelledVariables(t *testing.T) {
	flags := newParser(t.Context(), &rootCommand{}, t.Output()).Model.Children[0].Flags
	// Of the last four variables, one belongs to the client command, and Kubernetes sets three for a service named fieldcast.
	actual := findMisspelledVariables([]string{"FIELDCAST_CERT=a", "FIELDCAST_NORELAY=1", "FIELDCAST_CERTS=a", "FIELDCAST_SITE=a", "HOME=/",
		"FIELDCAST_SERVER=a", "FIELDCAST_PORT=a", "FIELDCAST_SERVICE_HOST=a", "FIELDCAST_PORT_7420_TCP=a"}, flags)
	if expected := map[string]string{"FIELDCAST_CERT": "FIELDCAST_CERTS", "FIELDCAST_NORELAY": "FIELDCAST_NO_RELAY"}; !reflect.DeepEqual(actual, expected) {
		t.Errorf("findMisspelledVariables = %v, expected %v", actual, expected)
	}
}

func TestHealthReadsExampleConfigFile(t *testing.T) {
	root, err := parseArgs(t, "health", "--config", "../../deploy/broker.yaml")
	if err != nil || root.Health.HTTP != "0.0.0.0:7480" || root.Health.Certs != "/etc/fieldcast/certs" {
		t.Errorf("health flags = %+v, %v; expected the http and certs values of deploy/broker.yaml", root.Health, err)
	}
}

func TestEveryServeFlagIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, flag := range newParser(t.Context(), &rootCommand{}, t.Output()).Model.Children[0].Flags {
		if !strings.Contains(string(page), "`--"+flag.Name+"`") {
			t.Errorf("docs/operations.md does not document --%s", flag.Name)
		}
	}
}

func TestCertsCommands(t *testing.T) {
	planPath, err := filepath.Abs("../../deploy/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	t.Setenv("FIELDCAST_ROLE", "admin") // must be ignored
	for _, step := range []struct{ commandLine, expected string }{
		{"issue ca a --role broker", "error: ca-key.pem is missing"},
		{"init ca", "Created a certificate authority"},
		{"init ca", "error: ca is not empty"},
		{"issue ca a", "would have no rights"},
		{"issue ca a --subscribe a.>.b", `error: the rights of "a"`},
		{"issue ca a --subscribe > --filter x>", "invalid filter"},
		{"issue ca ../a --subscribe >", "not a valid directory name"},
		{"issue ca a --subscribe x.*,y --browser", "import browser.p12"},
		{"issue ca a --subscribe >", "already contains a bundle"},
		{"issue ca ca --subscribe >", "contains a CA's private key"},
		{"issue ca a --subscribe > --replace --days 999999999", "a (client)"},
		{"revoke ca b", "no certificate was issued"},
		{"revoke ca a", "No broker has the new list yet"},
		{"list ca", "a     client  revoked"},
		{"apply ca PLAN --out all", "Wrote the bundle of hq1 (broker)"},
		{"apply ca PLAN --out all", "Kept the bundle in all/hq1"},
		{"apply other PLAN --out all", "contains no CA"},
	} {
		args := []string{"certs"}
		for arg := range strings.FieldsSeq(step.commandLine) {
			args = append(args, strings.Replace(arg, "PLAN", planPath, 1))
		}
		assertContains(t, runCommand(t, args...), filepath.FromSlash(step.expected))
	}
}

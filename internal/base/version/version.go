// Package version reports the version of the running Fieldcast binary.
package version

import "runtime/debug"

// release, if set at link time, overrides the version in the build information:
//
//	go build -ldflags "-X github.com/fieldcast/fieldcast/internal/base/version.release=v1.2.0" ./cmd/...
var release string

// String returns the version set at link time, or else the one that Go recorded for the main module.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

package audit

import (
	"flag"
	"runtime/debug"
	"slices"
	"strconv"
)

// IsRaceBuild reports whether this program was built with the race detector.
func IsRaceBuild() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// SetDefaultParallelism lets n tests run concurrently, unless the -parallel flag is given. Call it
// from TestMain. Go's default, GOMAXPROCS, is too low for tests that mostly wait.
func SetDefaultParallelism(n int) {
	_ = flag.Set("test.parallel", strconv.Itoa(n)) // the flag exists in every test binary
}

//go:build profile

package daemon

import (
	"errors"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
)

// init starts profiling if $FIELDCAST_PPROF is set. On SIGUSR1 the broker writes CPU, mutex and heap
// profiles with that path prefix, and continues to serve. bench/ builds with the "profile" tag to use this.
func init() {
	prefix := os.Getenv("FIELDCAST_PPROF")
	if prefix == "" {
		return
	}
	cpuFile, err := os.Create(prefix + ".cpu")
	if err == nil {
		err = pprof.StartCPUProfile(cpuFile)
	}
	if err != nil {
		log.Fatalf("cannot start a CPU profile with FIELDCAST_PPROF=%s: %v", prefix, err)
	}
	runtime.SetMutexProfileFraction(100)
	stopSignals := make(chan os.Signal, 1)
	signal.Notify(stopSignals, syscall.SIGUSR1)
	go func() {
		<-stopSignals
		pprof.StopCPUProfile()
		runtime.GC() // the heap profile reflects the most recent collection
		if err := errors.Join(cpuFile.Close(), writeProfile(prefix, "mutex"), writeProfile(prefix, "heap")); err != nil {
			log.Printf("cannot write the profiles: %v", err)
		}
	}()
}

// writeProfile writes the named runtime profile to a temporary file and renames it, so a reader never sees a partial file.
func writeProfile(prefix, profileName string) error {
	file, err := os.Create(prefix + ".part")
	if err != nil {
		return err
	}
	return errors.Join(pprof.Lookup(profileName).WriteTo(file, 0), file.Close(), os.Rename(file.Name(), prefix+"."+profileName))
}

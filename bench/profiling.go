package main

import (
	"os"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// startOwnCPUProfile profiles this process until the run ends, if --profile is set.
func (e *runEnv) startOwnCPUProfile() error {
	if e.profilePrefix == "" {
		return nil
	}
	file, err := os.Create(e.profilePrefix + "-load.cpu")
	if err != nil {
		return err
	}
	e.addCleanup(func() {
		pprof.StopCPUProfile()
		_ = file.Close() // pprof detects a truncated file
	})
	return pprof.StartCPUProfile(file)
}

// startProfiledBroker starts a broker built with the "profile" tag. When the run ends, it signals the broker to write
// its profiles, and waits for the heap profile, which is written last.
func (e *runEnv) startProfiledBroker(name, addr, program string, args []string) (*process, error) {
	prefix := e.profilePrefix + "-" + name
	heapProfile := prefix + ".heap"
	if err := os.RemoveAll(heapProfile); err != nil {
		return nil, err
	}
	p, err := e.startProcess(addr, "env", append([]string{"FIELDCAST_PPROF=" + prefix, program}, args...)...)
	if err != nil {
		return nil, err
	}
	e.addCleanup(func() {
		if p.signal(syscall.SIGUSR1) == nil {
			_ = e.waitUntil(func() error { _, err := os.Stat(heapProfile); return err }) // on timeout, the profile is simply absent
		}
	})
	return p, nil
}

// readResidentMegabytes returns the current and peak resident set size of p. It requires Linux.
func (p *process) readResidentMegabytes() (current, peak float64, err error) {
	proc, err := procfs.NewProc(p.pid)
	if err != nil {
		return 0, 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmRSS) / 1e6, float64(status.VmHWM) / 1e6, err
}

// readCPUTime returns the total CPU time of processes. A process whose statistics cannot be read counts as 0.
func readCPUTime(processes ...*process) (used time.Duration) {
	for _, p := range processes {
		if proc, err := procfs.NewProc(p.pid); err == nil {
			stat, _ := proc.Stat()
			used += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return used
}

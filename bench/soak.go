package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/test/e2e/audit"
	"github.com/fieldcast/fieldcast/internal/test/netsim/procnet"
)

const (
	soakBrokerCount = 5
	// The first soakStableBrokerCount brokers are never restarted, so that a leak accumulates over the whole run.
	soakStableBrokerCount = 2
	// Each fault lasts soakFaultDuration, long enough for gossip to detect it, and is followed by soakRecoveryDuration
	// without faults.
	soakFaultDuration, soakRecoveryDuration = 15 * time.Second, 10 * time.Second
)

type soakCommand struct {
	For  time.Duration `default:"20m" help:"How long to run."`
	Seed uint64        `default:"1" help:"Random seed that selects the broker for each fault."`
}

// soakTest runs a cluster under constant load and repeated faults.
type soakTest struct {
	*runEnv
	network                *procnet.Network
	brokers                []*soakBroker
	feeds                  []*audit.Feed
	readers                []*soakReader
	faultCounts            map[string]int
	churnSubscriptionCount atomic.Int64
}

// soakBroker is one broker, across all of its incarnations (process restarts).
type soakBroker struct {
	*procnet.Host
	name, dataDirectory string
	args                []string
	process             atomic.Pointer[process]
	client              *client.Client
	peaks               [2]resourceUsage // for the first and second half of the run
}

// Run fails if an event was lost without a gap notice, was redelivered without being marked as a possible duplicate,
// or was lost at all by a durable reader.
func (c *soakCommand) Run(s settings) error {
	if c.For < time.Minute {
		return fmt.Errorf("--for is %v; it must be at least 1m", c.For)
	}
	s.extraTimeout = c.For
	return s.runInNewEnv(func(e *runEnv) error {
		t := &soakTest{runEnv: e, network: procnet.New(), faultCounts: map[string]int{}}
		e.addCleanup(t.network.Close)
		if err := t.startBrokers(); err != nil {
			return err
		}
		return t.run(c.For, rand.New(rand.NewPCG(c.Seed, 0)))
	})
}

func (t *soakTest) startBrokers() error {
	for i := range soakBrokerCount {
		host, err := t.network.AddHost()
		if err != nil {
			return err
		}
		b := &soakBroker{Host: host, name: fmt.Sprint("b", i)}
		b.dataDirectory = filepath.Join(t.tempDirectory, b.name)
		t.brokers = append(t.brokers, b)
		b.args = append([]string{"serve", "--name", b.name, "--data", b.dataDirectory, "--join", t.brokers[0].Join}, host.Flags()...)
		if err := t.startBrokerProcess(b); err != nil {
			return err
		}
		if b.client, err = client.Dial(t.ctx, b.Listen); err != nil {
			return err
		}
		t.addCleanup(func() { _ = b.client.Close() })
	}
	return nil
}

func (t *soakTest) startBrokerProcess(b *soakBroker) error {
	program, err := t.buildProgram(brokerPackage)
	if err != nil {
		return err
	}
	p, err := t.startProcess(b.Listen, program, b.args...)
	if err == nil {
		b.process.Store(p)
		b.PID.Store(int64(p.pid))
	}
	return err
}

func (t *soakTest) run(duration time.Duration, random *rand.Rand) error {
	readerCtx, stopReaders := context.WithCancel(t.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stopReaders()
	if err := t.startReaders(readerCtx, &workers); err != nil {
		return err
	}
	var stopFeeds []func() error
	for _, b := range t.brokers {
		f := &audit.Feed{Type: "soak.report", Source: b.name, PayloadBytes: 64}
		t.feeds = append(t.feeds, f)
		stopFeeds = append(stopFeeds, f.StartPublishing(t.ctx, b.client, 25, 500*time.Millisecond))
	}
	start := time.Now()
	runCtx, stop := context.WithTimeout(t.ctx, duration)
	defer stop()
	workers.Go(func() { t.generateChurn(runCtx) })
	var sampler sync.WaitGroup
	sampler.Go(func() { t.samplePeakUsage(runCtx, start.Add(duration/2)) })

	var err error
	for faultIndex := 0; err == nil && sleepContext(runCtx, soakRecoveryDuration); faultIndex++ {
		err = t.injectFault(runCtx, faultIndex, random)
	}
	stop()
	sampler.Wait()
	for i, stop := range stopFeeds {
		// A final event, published after all faults, lets readers detect any loss before it.
		err = errors.Join(err, stop(), t.feeds[i].Publish(t.ctx, t.brokers[i].client, 1))
	}
	return cmp.Or(err, t.writeReport(os.Stdout, duration))
}

// sleepContext waits for duration or until ctx is done, and reports whether ctx is still active.
func sleepContext(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// injectFault applies one fault to a random broker, waits for soakFaultDuration and reverts the fault. faultIndex
// cycles through the kinds of fault.
func (t *soakTest) injectFault(ctx context.Context, faultIndex int, random *rand.Rand) error {
	kind := []string{"link partition", "SIGKILL", "broker partition", "SIGTERM", "SIGSTOP"}[faultIndex%5]
	target := t.brokers[random.IntN(soakBrokerCount)]
	if kind == "SIGKILL" || kind == "SIGTERM" {
		target = t.brokers[soakStableBrokerCount+random.IntN(soakBrokerCount-soakStableBrokerCount)]
	}
	var others []*procnet.Host
	for _, i := range random.Perm(soakBrokerCount) {
		others = append(others, t.brokers[i].Host)
	}
	others = slices.DeleteFunc(others, func(h *procnet.Host) bool { return h == target.Host })
	t.faultCounts[kind]++
	fmt.Fprintf(os.Stderr, "%s %s: %s\n", time.Now().Format(time.TimeOnly), target.name, kind)

	var err error
	p, revertFault := target.process.Load(), func() error { t.network.EndPartitions(); return nil }
	switch kind {
	case "link partition":
		t.network.Partition(target.Host, others[0])
	case "broker partition":
		t.network.Partition(target.Host, others...)
	case "SIGSTOP":
		err = p.signal(syscall.SIGSTOP)
		revertFault = func() error { return p.signal(syscall.SIGCONT) }
	case "SIGKILL":
		err = p.signal(syscall.SIGKILL)
		fallthrough
	default:
		p.stop()
		revertFault = func() error { return t.startBrokerProcess(target) }
	}
	sleepContext(ctx, soakFaultDuration)
	return errors.Join(err, revertFault())
}

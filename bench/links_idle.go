package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/netsim/simbroker"
)

const (
	idleBrokerCount = 30
	// idleWarmup is the time allowed for gossip about the joins to finish.
	idleWarmup = 40 * time.Second
	idleWindow = 20 * time.Second
	// radioStateSyncInterval is how often gossip, in the radio profile, exchanges its full state with one member.
	radioStateSyncInterval = 10 * time.Minute
)

func init() {
	registerComparison(comparison{name: "idle-radio", against: "the target", unit: "bytes/s", lowerIsBetter: true, run: measureIdleRadioTraffic})
}

// measureIdleRadioTraffic returns the bytes per second that each broker of an idle TLS cluster sends after its links
// have been used. That includes gossip, link traffic, encryption and packet headers. Full state syncs are too rare for
// idleWindow, so their rate is computed from the size of one.
func measureIdleRadioTraffic(e *runEnv) (ours, target float64, err error) {
	network, err := e.newSimulatedNetwork()
	if err != nil {
		return 0, 0, err
	}
	ca, err := pki.InitCA(filepath.Join(e.tempDirectory, "ca"))
	if err != nil {
		return 0, 0, err
	}
	sharedLine, stateSyncLine := netsim.NewLine(netsim.Shape{HeaderBytes: tcpHeaderBytes}), netsim.NewLine(netsim.Shape{HeaderBytes: tcpHeaderBytes})
	arrivals := make(chan time.Time, idleBrokerCount)
	var first *simbroker.Broker
	for i := range idleBrokerCount {
		cfg := broker.Config{Name: fmt.Sprint("radio-", i), Radio: true}
		cfg.Certs = filepath.Join(e.tempDirectory, cfg.Name)
		bundle, err := ca.Issue(pki.Request{Name: cfg.Name, Rights: pki.Rights{Role: pki.RoleBroker}})
		if err == nil {
			err = bundle.Write(cfg.Certs)
		}
		if err != nil {
			return 0, 0, err
		}
		if i == idleBrokerCount-1 { // the last join is one state sync, whose response lists nearly every member
			seed, err := network.StartProxy(first.JoinAddress, nil, stateSyncLine)
			if err != nil {
				return 0, 0, err
			}
			cfg.Join = []string{seed.Addr()}
		}
		b, err := network.StartBroker(cfg, sharedLine, sharedLine)
		if err != nil {
			return 0, 0, err
		}
		if i == 0 {
			first = b
		}
		if err := subscribeToEvents(e.ctx, b, "track", func(*client.Delivery) { arrivals <- time.Now() }); err != nil {
			return 0, 0, err
		}
	}
	if err := network.WaitForMembers(e.ctx); err != nil {
		return 0, 0, err
	}
	// In each interval, each broker initiates one sync and responds to one.
	stateSyncBytesPerSecond := 2 * float64(stateSyncLine.Bytes()) / radioStateSyncInterval.Seconds()
	if err := first.Client.Publish(e.ctx, event.New("track", nil)); err != nil {
		return 0, 0, err
	}
	if _, err := waitForArrivals(e.ctx, arrivals, idleBrokerCount); err != nil {
		return 0, 0, err
	}
	time.Sleep(idleWarmup)
	initialBytes := sharedLine.Bytes()
	time.Sleep(idleWindow)
	return float64(sharedLine.Bytes()-initialBytes)/idleBrokerCount/idleWindow.Seconds() + stateSyncBytesPerSecond, 250, nil
}

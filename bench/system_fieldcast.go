package main

import (
	"fmt"
	"path/filepath"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/auth/pki"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// fieldcastSystem is a cluster of brokers with default settings, used through the Go SDK. Publishers connect to the
// first broker and subscribers to the last.
type fieldcastSystem struct {
	e            *runEnv
	brokers      []*brokerProcess
	clientBundle string // directory of the clients' certificate bundle, or "" without TLS
	waitsForAcks bool   // endRound waits for the round's acknowledgements
}

func (e *runEnv) startCluster(brokerCount int, flags ...string) (*fieldcastSystem, error) {
	return e.startNamedCluster("b", brokerCount, flags...)
}

// startNamedCluster starts brokerCount brokers named prefix0, prefix1 and so on. Clusters in the same run need
// distinct prefixes.
func (e *runEnv) startNamedCluster(prefix string, brokerCount int, flags ...string) (*fieldcastSystem, error) {
	s := &fieldcastSystem{e: e}
	for i := range brokerCount {
		b, err := e.startBroker(fmt.Sprint(prefix, i), flags...)
		if err != nil {
			return nil, err
		}
		s.brokers = append(s.brokers, b)
		flags = append(flags, "--join", b.gossipAddr)
	}
	return s, nil
}

func startSingleBroker(e *runEnv) (system, error) { return e.startCluster(1) }

func startBrokerCluster(e *runEnv) (system, error) {
	s, err := e.startCluster(3)
	if err != nil {
		return nil, err
	}
	return s, s.waitForMembers()
}

// waitForMembers returns once every broker lists all brokers as members.
func (s *fieldcastSystem) waitForMembers() error {
	for _, b := range s.brokers {
		c, err := s.dial(b)
		if err != nil {
			return err
		}
		if err := s.e.waitUntil(func() error {
			response, err := c.API().Members(s.e.ctx, &pb.MembersRequest{})
			if err == nil && len(response.Members) < len(s.brokers) {
				return fmt.Errorf("broker at %s lists %d members, expected %d", b.addr, len(response.Members), len(s.brokers))
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func startBrokerWithTLS(e *runEnv) (system, error) {
	serverBundle, clientBundle, err := e.issueCertificateBundles("ours")
	if err != nil {
		return nil, err
	}
	s, err := e.startCluster(1, "--certs", serverBundle)
	if err != nil {
		return nil, err
	}
	s.clientBundle = clientBundle
	return s, nil
}

// issueCertificateBundles creates a CA, and returns the directories of a server bundle and a client bundle.
func (e *runEnv) issueCertificateBundles(name string) (serverBundle, clientBundle string, err error) {
	dir := filepath.Join(e.tempDirectory, "certs-"+name)
	ca, err := pki.InitCA(dir)
	if err != nil {
		return "", "", err
	}
	for _, request := range []pki.Request{
		{Name: "b0", Rights: pki.Rights{Role: pki.RoleBroker}},
		{Name: "user", Rights: pki.Rights{Publish: []string{">"}, Subscribe: []string{">"}}},
	} {
		bundle, err := ca.Issue(request)
		if err == nil {
			err = bundle.Write(filepath.Join(dir, request.Name))
		}
		if err != nil {
			return "", "", err
		}
	}
	return filepath.Join(dir, "b0"), filepath.Join(dir, "user"), nil
}

func (s *fieldcastSystem) servers() (processes []*process) {
	for _, b := range s.brokers {
		processes = append(processes, b.process)
	}
	return processes
}

func (s *fieldcastSystem) dial(b *brokerProcess) (*client.Client, error) {
	c, err := client.Dial(s.e.ctx, b.addr, client.WithCerts(s.clientBundle))
	if err == nil {
		s.e.addCleanup(func() { _ = c.Close() })
	}
	return c, err
}

func (s *fieldcastSystem) openSubscription(q client.Query) (*client.Subscription, error) {
	c, err := s.dial(s.brokers[len(s.brokers)-1])
	if err != nil {
		return nil, err
	}
	return c.Subscribe(s.e.ctx, q)
}

func (s *fieldcastSystem) subscribe(topic string, region *boundingBox, deliver func(message)) error {
	return s.subscribeWithQuery(client.Query{Pattern: topic, Filter: region.formatFilter()}, deliver)
}

func (s *fieldcastSystem) subscribeWithQuery(q client.Query, deliver func(message)) error {
	sub, err := s.openSubscription(q)
	if err == nil {
		go s.readDeliveries(sub, deliver)
	}
	return err
}

// readDeliveries calls deliver for each event of sub. An error or a gap fails the run.
func (s *fieldcastSystem) readDeliveries(sub *client.Subscription, deliver func(message)) {
	for d, err := range sub.All() {
		switch {
		case err != nil:
			s.e.fail(err)
		case d.Kind == client.KindEvent:
			deliver((*sdkMessage)(d))
		case d.Kind == client.KindGap:
			s.e.fail(fmt.Errorf("subscriber received a gap notice: %v", d.Gap))
		}
	}
}

type sdkMessage client.Delivery

// sequence decodes the whole event, because the SDK cannot decode a single attribute.
func (m *sdkMessage) sequence() int64 { return (*client.Delivery)(m).Event().Values[0].Int() }

type sdkSender struct {
	*fieldcastSystem
	publisher *client.Publisher
	event     event.Event
}

func (s *fieldcastSystem) newSender(topic string) (sender, error) {
	c, err := s.dial(s.brokers[0])
	if err != nil {
		return nil, err
	}
	publisher := c.Publisher(s.e.ctx, client.OnRefused(func(r client.Refusal) { s.e.fail(fmt.Errorf("broker rejected an event: %s", r.Message)) }))
	return &sdkSender{s, publisher, event.Event{Shape: event.ShapeOf(topic, reportAttributeNames...)}}, nil
}

func (s *sdkSender) send(r *report, sequence int64) error {
	s.event.Values = append(s.event.Values[:0], r.values...)
	s.event.Values[0] = event.Integer(sequence)
	return s.publisher.Send(&s.event)
}

func (s *sdkSender) endRound() error {
	if s.waitsForAcks {
		return s.publisher.Flush(s.e.ctx)
	}
	return nil
}

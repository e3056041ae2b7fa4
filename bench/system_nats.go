package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fieldcast/fieldcast/internal/auth/pki"
)

// natsSystem is core NATS with opaque payloads. Publishers connect to the first server and subscribers to the last.
type natsSystem struct {
	e         *runEnv
	processes []*process
	options   []nats.Option
	// cellsPerSide, if positive, divides the map into a grid with one subject per cell. A subscriber subscribes to the
	// cells that its region overlaps, and discards events outside the region on the client.
	cellsPerSide int
}

func (e *runEnv) startNATSSystem(configs ...string) (*natsSystem, error) {
	s := &natsSystem{e: e}
	for _, config := range configs {
		p, err := e.startNATS(config)
		if err != nil {
			return nil, err
		}
		s.processes = append(s.processes, p)
	}
	return s, nil
}

func startSingleNATS(e *runEnv) (system, error) { return e.startNATSSystem("") }

func startNATSCluster(e *runEnv) (system, error) {
	routes, err := findFreeAddresses(3)
	if err != nil {
		return nil, err
	}
	var configs []string
	for _, listenAddr := range routes {
		configs = append(configs, fmt.Sprintf(`cluster { name: bench, listen: %q, routes: ["nats://%s"] }`, listenAddr, strings.Join(routes, `", "nats://`)))
	}
	return e.startNATSSystem(configs...)
}

func startNATSWithTLS(e *runEnv) (system, error) {
	serverBundle, clientBundle, err := e.issueCertificateBundles("nats")
	if err != nil {
		return nil, err
	}
	ca := filepath.Join(serverBundle, pki.CAFile)
	s, err := e.startNATSSystem(fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify: true }",
		filepath.Join(serverBundle, pki.CertFile), filepath.Join(serverBundle, pki.KeyFile), ca))
	if err != nil {
		return nil, err
	}
	s.options = []nats.Option{nats.RootCAs(ca), nats.ClientCert(filepath.Join(clientBundle, pki.CertFile), filepath.Join(clientBundle, pki.KeyFile))}
	return s, nil
}

func newNATSGridStarter(cellsPerSide int) systemStarter {
	return func(e *runEnv) (system, error) {
		s, err := e.startNATSSystem("")
		if err == nil {
			s.cellsPerSide = cellsPerSide
		}
		return s, err
	}
}

func (s *natsSystem) servers() []*process { return s.processes }

func (s *natsSystem) dial(server *process) (*nats.Conn, error) {
	conn, err := nats.Connect(server.addr, append([]nats.Option{nats.NoReconnect(), nats.Timeout(progressTimeout),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.e.fail(err) })}, s.options...)...)
	if err == nil {
		s.e.addCleanup(conn.Close)
	}
	return conn, err
}

type natsMessage nats.Msg

func (m *natsMessage) sequence() int64 { return parsePayloadSequence(m.Data) }

func (s *natsSystem) subscribe(topic string, region *boundingBox, deliver func(message)) error {
	conn, err := s.dial(s.processes[len(s.processes)-1])
	if err != nil {
		return err
	}
	if s.cellsPerSide > 0 {
		return s.subscribeToCells(conn, topic, region, deliver)
	}
	if _, err := conn.Subscribe(topic, func(m *nats.Msg) { deliver((*natsMessage)(m)) }); err != nil {
		return err
	}
	if len(s.processes) > 1 {
		return s.waitForStableRoute(conn)
	}
	return conn.Flush()
}

// waitForStableRoute returns once the publishers' server has had conn's subscriptions for 2 s without interruption.
// Routes are pooled, but one account uses one route connection, so the probe subscription arrives after the others.
func (s *natsSystem) waitForStableRoute(conn *nats.Conn) error {
	probe := nats.NewInbox()
	if _, err := conn.Subscribe(probe, func(m *nats.Msg) { _ = m.Respond(nil) }); err != nil {
		return err
	}
	publisherConn, err := s.dial(s.processes[0])
	if err != nil {
		return err
	}
	// Servers that dial each other simultaneously close one of the two routes, and lose the messages in flight on it.
	var stableSince time.Time
	return s.e.waitUntil(func() error {
		_, err := publisherConn.Request(probe, nil, time.Second)
		if err != nil || stableSince.IsZero() {
			stableSince = time.Now()
		}
		if err == nil && time.Since(stableSince) < 2*time.Second {
			return fmt.Errorf("the route from %s has not stayed connected for 2 s", s.processes[0].addr)
		}
		return err
	})
}

func (s *natsSystem) computeCellIndex(degrees float64) int {
	return int(degrees * float64(s.cellsPerSide) / mapSideDegrees)
}

func formatCellSubject(topic string, row, column int) string {
	return fmt.Sprintf("%s.%d.%d", topic, row, column)
}

// subscribeToCells subscribes to each cell that region overlaps. The subscriptions share one channel, which preserves
// the order of their events.
func (s *natsSystem) subscribeToCells(conn *nats.Conn, topic string, region *boundingBox, deliver func(message)) error {
	cellDegrees := float64(mapSideDegrees) / float64(s.cellsPerSide)
	paddedRegion := boundingBox{region.south - cellDegrees, region.west - cellDegrees, region.north + cellDegrees, region.east + cellDegrees}
	capacity := 0
	for _, r := range getReports() {
		if paddedRegion.contains(r.lat, r.lon) {
			capacity += maxRoundsInFlight + 1
		}
	}
	messages := make(chan *nats.Msg, capacity) // nats.go drops messages when the channel is full
	for row := s.computeCellIndex(region.south); row <= s.computeCellIndex(region.north); row++ {
		for column := s.computeCellIndex(region.west); column <= s.computeCellIndex(region.east); column++ {
			if _, err := conn.ChanSubscribe(formatCellSubject(topic, row, column), messages); err != nil {
				return err
			}
		}
	}
	s.e.addCleanup(func() { messages <- nil })
	go func() {
		for m := <-messages; m != nil; m = <-messages {
			if region.contains(parsePayloadPosition(m.Data)) {
				deliver((*natsMessage)(m))
			}
		}
	}()
	return conn.Flush()
}

type natsSender struct {
	*natsSystem
	conn     *nats.Conn
	subjects []string // the topic alone, or one subject per grid cell
	payload  []byte
}

func (s *natsSystem) newSender(topic string) (sender, error) {
	subjects := []string{topic}
	if s.cellsPerSide > 0 {
		subjects = make([]string, s.cellsPerSide*s.cellsPerSide)
		for i := range subjects {
			subjects[i] = formatCellSubject(topic, i/s.cellsPerSide, i%s.cellsPerSide)
		}
	}
	conn, err := s.dial(s.processes[0])
	return &natsSender{natsSystem: s, conn: conn, subjects: subjects}, err
}

func (s *natsSender) send(r *report, sequence int64) error {
	s.payload = r.appendPayload(s.payload[:0], sequence)
	return s.conn.Publish(s.subjects[s.computeCellIndex(r.lat)*s.cellsPerSide+s.computeCellIndex(r.lon)], s.payload)
}

// endRound does nothing, because nats.go flushes immediately in the background.
func (s *natsSender) endRound() error { return nil }

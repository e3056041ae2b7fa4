package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os/exec"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

// mosquittoSystem is a Mosquitto broker used at QoS 0. Its clients write Paho's packets through buffers, because
// Paho's own client makes system calls per message and would limit the broker to a third of its throughput.
type mosquittoSystem struct {
	e      *runEnv
	server *process
}

func startMosquitto(e *runEnv) (system, error) {
	program, err := exec.LookPath("mosquitto")
	if err != nil {
		return nil, fmt.Errorf("%w: mosquitto is not on the PATH (Debian's package installs it in /usr/sbin)", errSkipped)
	}
	server, err := e.startWithConfigFile(program, func(host, port string) string {
		// By default, Mosquitto drops messages once 1,000 are queued for a subscriber.
		return fmt.Sprintf("listener %s %s\nallow_anonymous true\nmax_queued_messages 0\nsys_interval 0\n", port, host)
	})
	return mosquittoSystem{e, server}, err
}

func (s mosquittoSystem) servers() []*process { return []*process{s.server} }

type mqttConn struct{ *bufio.ReadWriter }

func (c mqttConn) receive() (packets.ControlPacket, error) { return packets.ReadPacket(c) }

// call sends request and waits for the response.
func (c mqttConn) call(request packets.ControlPacket) error {
	if err := errors.Join(request.Write(c), c.Flush()); err != nil {
		return err
	}
	_, err := c.receive()
	return err
}

func (s mosquittoSystem) dial() (mqttConn, error) {
	conn, err := net.Dial("tcp", s.server.addr)
	if err != nil {
		return mqttConn{}, err
	}
	s.e.addCleanup(func() { _ = conn.Close() })
	c := mqttConn{bufio.NewReadWriter(bufio.NewReaderSize(conn, 64<<10), bufio.NewWriterSize(conn, 64<<10))}
	return c, c.call(&packets.ConnectPacket{
		MessageType:  packets.Connect,
		ProtocolName: "MQTT", ProtocolVersion: 4, CleanSession: true,
	})
}

type mqttMessage packets.PublishPacket

func (m *mqttMessage) sequence() int64 { return parsePayloadSequence(m.Payload) }

func (s mosquittoSystem) subscribe(topic string, _ *boundingBox, deliver func(message)) error {
	c, err := s.dial()
	if err != nil {
		return err
	}
	if err := c.call(&packets.SubscribePacket{
		MessageType: packets.Subscribe, Qos: 1,
		MessageID: 1, Topics: []string{topic}, Qoss: []byte{0},
	}); err != nil {
		return err
	}
	go receiveAll(s.e, c.receive, func(packet packets.ControlPacket) error {
		published, ok := packet.(*packets.PublishPacket)
		if !ok {
			return fmt.Errorf("subscriber received %v, expected a PUBLISH packet", packet)
		}
		deliver((*mqttMessage)(published))
		return nil
	})
	return nil
}

type mqttSender struct {
	mqttConn
	packet packets.PublishPacket
}

func (s mosquittoSystem) newSender(topic string) (sender, error) {
	c, err := s.dial()
	return &mqttSender{c, packets.PublishPacket{MessageType: packets.Publish, TopicName: topic}}, err
}

func (s *mqttSender) send(r *report, sequence int64) error {
	s.packet.Payload = r.appendPayload(s.packet.Payload[:0], sequence)
	return s.packet.Write(s)
}

func (s *mqttSender) endRound() error { return s.Flush() }

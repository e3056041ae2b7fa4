package link_test

import (
	"fmt"
	"log"
	"time"

	"github.com/fieldcast/fieldcast/internal/link"
	"github.com/fieldcast/fieldcast/internal/peerpb"
)

// This example drives both ends of a link from one goroutine, over a network without delay or failures.
func Example() {
	type end struct {
		name     string
		endpoint *link.Endpoint
		link     *link.Link
		conn     link.ConnID // this end's id for the connection
	}
	newEnd := func(name, peer string) *end {
		endpoint := link.NewEndpoint(link.Config{Name: name, Incarnation: 1})
		return &end{name: name, endpoint: endpoint, link: endpoint.NewLink(peer)}
	}
	a, b := newEnd("a", "b"), newEnd("b", "a")
	now := time.Second

	poll := func(local, remote *end) {
		for _, event := range local.link.Poll(nil, now) {
			switch {
			case event.Kind == link.EventDial:
				local.conn = event.Conn
				local.link.HandleConnect(event.Conn)
			case event.Kind == link.EventSend && remote.conn == 0: // the first frame of an inbound connection
				handshake, err := remote.endpoint.ParseHandshake(event.Frame)
				if err == nil {
					remote.conn, err = remote.link.Accept(now, handshake)
				}
				if err != nil {
					log.Fatal(err)
				}
			case event.Kind == link.EventSend:
				remote.link.HandleFrame(now, remote.conn, event.Frame)
			case event.Kind == link.EventUp:
				fmt.Println(local.name, "is connected to", remote.name)
			case event.Kind == link.EventReceive:
				fmt.Println(local.name, "received a packet from", event.Packet.Origin)
			}
		}
	}

	a.link.SetAddress(now, "address of b")
	a.link.Send(now, link.Packet{Envelope: &peerpb.Envelope{Origin: "a", Body: &peerpb.Envelope_Hello{Hello: &peerpb.Hello{}}}})
	for range 3 {
		poll(a, b)
		poll(b, a)
	}
	// Output:
	// b is connected to a
	// a is connected to b
	// b received a packet from a
}

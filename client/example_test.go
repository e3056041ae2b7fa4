package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

func panicOnError(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// startBrokerAndDial starts a broker for an example and connects to it. A real program would only call Dial.
func startBrokerAndDial() (c *client.Client, stop func()) {
	dataDirectory, err := os.MkdirTemp("", "fieldcast")
	panicOnError(err)
	b, err := broker.Start(broker.Config{Name: "base", Listen: "127.0.0.1:0", Gossip: "127.0.0.1:0", Data: dataDirectory})
	panicOnError(err)
	c, err = client.Dial(context.Background(), b.Addr())
	panicOnError(err)
	return c, func() { panicOnError(errors.Join(c.Close(), b.Close(), os.RemoveAll(dataDirectory))) }
}

func Example() {
	ctx := context.Background()
	c, stop := startBrokerAndDial()
	defer stop()

	sub, err := c.Subscribe(ctx, client.Query{Pattern: "track.*", Filter: "altitude <= 3000 ~500"})
	panicOnError(err)

	panicOnError(c.Publish(ctx,
		event.New("track.air", map[string]event.Value{"callsign": event.Text("SWR12"), "altitude": event.Number(31000)}),
		event.New("track.air", map[string]event.Value{"callsign": event.Text("REGA1"), "altitude": event.Number(3050)}),
	))

	for d, err := range sub.All() {
		panicOnError(err)
		if d.Kind == client.KindEvent {
			fmt.Printf("%s from %s scores %.2f\n", d.Event().Get("callsign"), d.Origin, d.Score)
			break
		}
	}
	// Output: REGA1 from base scores 0.90
}

func ExampleClient_Publisher() {
	c, stop := startBrokerAndDial()
	defer stop()

	p := c.Publisher(context.Background(), client.OnRefused(func(r client.Refusal) {
		fmt.Printf("event %d: %s\n", r.Index, r.Message)
	}))
	// Send copies the event, so it can be reused.
	e := event.Event{Shape: event.ShapeOf("report.weather", "temp_c"), Values: make([]event.Value, 1)}
	for _, temperature := range []float64{11.5, math.NaN(), 12} {
		e.Values[0] = event.Number(temperature)
		panicOnError(p.Send(&e))
	}
	panicOnError(p.Close())
	fmt.Println(p.Accepted(), "accepted")
	// Output:
	// event 1: attribute "temp_c" is NaN; send a finite number or leave it out
	// 2 accepted
}

func ExampleQuery_durable() {
	ctx := context.Background()
	c, stop := startBrokerAndDial()
	defer stop()

	query := client.Query{Pattern: "alert.>", Durable: "duty-officer"}
	sub, err := c.Subscribe(ctx, query)
	panicOnError(err)
	panicOnError(sub.Close())

	panicOnError(c.Publish(ctx, event.New("alert.fire", map[string]event.Value{"place": event.Text("ridge")})))

	sub, err = c.Subscribe(ctx, query)
	panicOnError(err)
	for d, err := range sub.All() {
		panicOnError(err)
		fmt.Println(d.Event().Type(), "at the", d.Event().Get("place"))
		break
	}
	// Output: alert.fire at the ridge
}

func ExampleFilterError() {
	c, stop := startBrokerAndDial()
	defer stop()

	_, err := c.Subscribe(context.Background(), client.Query{Pattern: ">", Filter: "speed > 10 and ?"})
	if filterErr, ok := errors.AsType[*client.FilterError](err); ok {
		fmt.Println("look at column", filterErr.Column)
	}
	// Output: look at column 16
}

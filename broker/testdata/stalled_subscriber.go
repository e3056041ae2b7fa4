// This program is a part of write_format2.sh. It subscribes to "image" at the broker whose address
// is its argument, prints the subscription ID, and then reads nothing until it is killed.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/fieldcast/fieldcast/client"
)

func main() {
	c, err := client.Dial(context.Background(), os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	subscription, err := c.Subscribe(context.Background(), client.Query{Pattern: "image"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(subscription.Ready().GetId())
	time.Sleep(time.Hour)
}

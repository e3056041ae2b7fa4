package broker_test

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// slowDisk makes each read take 200 ms, and then also wait until release is closed.
type slowDisk struct {
	storage.Reader
	release      chan struct{}
	startedCount atomic.Int64
}

func (d *slowDisk) delayRead() {
	d.startedCount.Add(1)
	time.Sleep(200 * time.Millisecond)
	<-d.release
}

func (d *slowDisk) Get(key []byte) ([]byte, error) {
	d.delayRead()
	return d.Reader.Get(key)
}

func (d *slowDisk) Scan(from, to []byte, yield func(key, value []byte) bool) error {
	d.delayRead()
	return d.Reader.Scan(from, to, yield)
}

// The flash event must arrive while a read of the backlog is still blocked, so the test does not depend on the machine's speed.
func TestFlashEventOvertakesBacklogThatIsBeingReadFromSlowDisk(t *testing.T) {
	const backlogSize = 5
	disk := &slowDisk{release: make(chan struct{})}
	config := broker.Config{Name: "a", Listen: "127.0.0.1:0", Gossip: "127.0.0.1:0", Data: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}
	b := must.Get(broker.StartWithDisk(config, func(store storage.Reader) storage.Reader {
		disk.Reader = store
		return disk
	}))
	t.Cleanup(func() { must.Succeed(t, b.Close()) })
	releaseReads := sync.OnceFunc(func() { close(disk.release) })
	t.Cleanup(releaseReads)

	c, ctx := brokertest.DialClient(t, b), brokertest.NewContext(t)
	publish := func(number int64, priority event.Priority) {
		must.Succeed(t, c.Publish(ctx, event.Event{Shape: event.ShapeOf("report", "n"), Values: []event.Value{event.Integer(number)}, Priority: priority}))
	}
	query := client.Query{Pattern: "report", Durable: "desk"}
	must.Succeed(t, brokertest.Subscribe(t, c, query).Close())
	for number := range int64(backlogSize) {
		publish(number, event.Routine)
	}
	must.WaitUntil(t, "the backlog is only on disk", func() bool {
		return must.Get(c.API().Stats(ctx, new(pb.StatsRequest))).GetMemoryBytes() == 0
	})

	subscription := brokertest.Subscribe(t, c, query)
	must.WaitUntil(t, "a disk read has started", func() bool { return disk.startedCount.Load() > 0 })
	publish(-1, event.Flash)
	if actual := brokertest.ReadDeliveries(t, subscription, 1)[0].Event().Values[0].Int(); actual != -1 {
		t.Fatalf("the first event is %d, expected the flash event", actual)
	}

	releaseReads()
	for i, delivery := range brokertest.ReadDeliveries(t, subscription, backlogSize) {
		if actual := delivery.Event().Values[0].Int(); actual != int64(i) {
			t.Errorf("event %d of the backlog is %d", i, actual)
		}
	}
}

package node_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/base/brokererr"
	"github.com/fieldcast/fieldcast/internal/base/monotonic"
	"github.com/fieldcast/fieldcast/internal/match"
	"github.com/fieldcast/fieldcast/internal/node"
	"github.com/fieldcast/fieldcast/internal/node/dispatch"
	"github.com/fieldcast/fieldcast/internal/node/subscriber"
	"github.com/fieldcast/fieldcast/internal/storage"
	"github.com/fieldcast/fieldcast/internal/test/testutil/memdisk"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	"github.com/fieldcast/fieldcast/internal/test/testutil/nodetest"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

const requestID = 42

type fixture struct {
	*node.Node
	disk *memdisk.Disk
	now  monotonic.Time
}

// openFixture returns a node that has completed its first write.
func openFixture(disk *memdisk.Disk) *fixture {
	n := must.Get(node.Open(node.Config{Name: "a", WallTime: time.Unix(1e9, 0)}, disk))
	f := &fixture{n, disk, n.StartedAt()}
	f.completeWrite(nil)
	return f
}

// completeWrite executes the next write, or fails it with err, and returns the effects.
func (f *fixture) completeWrite(err error) *node.Effects {
	if ops, sync := f.BeginWrite(f.now); ops != nil {
		if err == nil {
			f.disk.Write(ops, sync)
		}
		f.EndWrite(f.now, err)
	}
	return f.Flush(f.now)
}

// subscribeDurable returns a reader whose next item is Ready.
func (f *fixture) subscribeDurable() *subscriber.Reader {
	reader := must.Get(f.Subscribers().Subscribe(f.now, subscriber.Options{
		Request: &pb.SubscribeRequest{Durable: "log"}, Pattern: must.Get(match.ParsePattern(nodetest.EventType)), Filter: nodetest.CompileFilter(""),
	}, "", nil))
	f.completeWrite(nil)
	return reader
}

func (f *fixture) publish(events ...event.Event) (*pb.PublishResponse, error) {
	return f.Publish(f.now, requestID, f.NewMatcher().MatchPublication(dispatch.Publication{Rows: nodetest.PackRows(events...)}))
}

func (f *fixture) readEvents(reader *subscriber.Reader) string {
	var texts []string
	for _, item := range must.Get(reader.Read(f.now, 1<<20, nil)) {
		texts = append(texts, nodetest.FormatRows(item.Rows, item.RowIndexes)...)
	}
	return strings.Join(texts, " ")
}

func TestDeferredPublishReplyIsReturnedOnceAfterTheWrite(t *testing.T) {
	f := openFixture(memdisk.New())
	f.subscribeDurable()
	if response := must.Get(f.publish(nodetest.NewEvents(1)...)); response != nil {
		t.Fatalf("Publish = %v, expected nil before the sync", response)
	}
	if effects := f.Flush(f.now); !effects.NeedsWrite || len(effects.PublishReplies) > 0 {
		t.Fatalf("effects = %+v, expected NeedsWrite and no reply", effects)
	}
	effects := f.completeWrite(nil)
	if replies := effects.PublishReplies; len(replies) != 1 || replies[0].RequestID != requestID || replies[0].Response.GetAccepted() != 1 {
		t.Errorf("PublishReplies = %v, expected request %d to be accepted", replies, requestID)
	}
	nodetest.AssertEqual(t, "readable readers", len(effects.Readable), 1)
	effects = f.Flush(f.now)
	nodetest.AssertEqual(t, "effects of the next Flush", len(effects.PublishReplies)+len(effects.Readable), 0)
}

func TestFailedWriteIsReportedAndRetriedAfterADelay(t *testing.T) {
	f := openFixture(memdisk.New())
	f.subscribeDurable()
	must.Get(f.publish(nodetest.NewEvents(1)...))
	effects := f.completeWrite(errors.New("disk full"))
	if replies := effects.PublishReplies; len(replies) != 1 || len(replies[0].Response.GetRefused()) != 1 || effects.NeedsWrite {
		t.Errorf("effects = %+v, expected one refusal and no immediate retry", effects)
	}
	nodetest.AssertEqual(t, "DiskError", f.GetStats(f.now).GetDiskError(), "disk full")
	f.now += time.Second
	nodetest.AssertEqual(t, "NeedsWrite after a second", f.Flush(f.now).NeedsWrite, true)
	f.completeWrite(nil)
	nodetest.AssertEqual(t, "DiskError after the retry", f.GetStats(f.now).GetDiskError(), "")
}

func TestCloseRefusesInputAndRepliesWithItsLastWrite(t *testing.T) {
	f := openFixture(memdisk.New())
	f.subscribeDurable()
	must.Get(f.publish(nodetest.NewEvents(1)...))
	f.Close(f.now)
	if _, err := f.publish(nodetest.NewEvents(2)...); !errors.Is(err, brokererr.ErrStopping) {
		t.Errorf("Publish after Close = %v, expected ErrStopping", err)
	}
	effects := f.completeWrite(nil)
	if len(effects.PublishReplies) != 1 || effects.NeedsWrite {
		t.Errorf("effects = %+v, expected one reply and no further write", effects)
	}
}

// failingDisk fails every read.
type failingDisk struct{}

func (failingDisk) Get([]byte) ([]byte, error)                       { return nil, errors.ErrUnsupported }
func (failingDisk) Scan(_, _ []byte, _ func(_, _ []byte) bool) error { return errors.ErrUnsupported }

func TestDiskIsReadOnlyThroughEffects(t *testing.T) {
	for name, isFirstReadFailing := range map[string]bool{"working disk": false, "first read fails": true} {
		t.Run(name, func(t *testing.T) {
			f := openFixture(memdisk.New())
			f.subscribeDurable()
			for value := range int64(3) {
				must.Get(f.publish(nodetest.NewEvents(value)...))
			}
			f.completeWrite(nil)

			f = openFixture(f.disk)
			expectedReadCount := f.disk.ReadCount()
			reader := f.subscribeDurable()
			actual := f.readEvents(reader)
			for range 20 {
				effects := f.Flush(f.now)
				if len(effects.Readable) > 0 {
					actual += " " + f.readEvents(reader)
				}
				for _, read := range effects.Reads {
					var disk storage.Reader = f.disk
					if isFirstReadFailing {
						disk, isFirstReadFailing = failingDisk{}, false
					}
					countBefore := f.disk.ReadCount()
					read.Execute(disk)
					expectedReadCount += f.disk.ReadCount() - countBefore
					f.CompleteRead(f.now, read)
				}
				f.now += time.Second
				f.Tick(f.now, time.Unix(1e9, 0))
			}
			nodetest.AssertEqual(t, "events", strings.Join(strings.Fields(actual), " "), "0 1 2")
			nodetest.AssertEqual(t, "disk reads", f.disk.ReadCount(), expectedReadCount)
		})
	}
}

func TestOpenRejectsDirectoryOfAnotherBroker(t *testing.T) {
	_, err := node.Open(node.Config{Name: "b"}, openFixture(memdisk.New()).disk)
	must.FailWith(t, err, `belongs to broker "a"`)
}

package links_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// maxBytesAheadOfFlash limits the data that a flash event may wait behind. lowBandwidth carries 4 KB in
// half a second, and the limit is several times that to allow for a busy machine.
const maxBytesAheadOfFlash = 24_000

func TestFlashEventOvertakesQueuedEvents(t *testing.T) {
	env := newEnvironment(t)
	pair := env.startPair(lowBandwidth)
	r := env.subscribe(pair.To, client.Query{Pattern: "track"})
	env.publish(pair.From, newTracks(5000)...)
	r.expectRange(0, 200)

	env.publish(pair.From, newFlashTrack(-1))
	next := 200
	for e := r.readEvent(); e.Priority != event.Flash; e = r.readEvent() {
		if getSequence(e) != next {
			t.Fatalf("received event %d, expected %d", getSequence(e), next)
		}
		next++
	}
	if ahead := next - 200; ahead > maxBytesAheadOfFlash/trackBytes {
		t.Errorf("the flash event arrived after %d more routine events, expected at most %d", ahead, maxBytesAheadOfFlash/trackBytes)
	}
	pair.Forward.SetShape(unlimited)
	r.expectRange(next, 5000)
}

func TestMegabyteEventArrivesIntactAndFlashEventsOvertakeIt(t *testing.T) {
	env := newEnvironment(t)
	pair := env.startPair(lowBandwidth)
	r := env.subscribe(pair.To, client.Query{Pattern: "track"})
	large := newTrack(0)
	large.Payload = generateRandomBytes(0, 1_000_000)
	env.publish(pair.From, large)
	env.waitUntil("the link is transmitting the large event", func() bool { return pair.Forward.Bytes() > 16_000 })

	for n := 1; n <= 3; n++ {
		env.publish(pair.From, newFlashTrack(n))
		before := pair.Forward.Bytes()
		r.expectRange(n, n+1)
		if ahead := pair.Forward.Bytes() - before; ahead > maxBytesAheadOfFlash {
			t.Errorf("flash event %d arrived after %d more bytes, expected at most %d", n, ahead, maxBytesAheadOfFlash)
		}
	}
	pair.Forward.SetShape(unlimited)
	if actual := r.readEvent(); !bytes.Equal(actual.Payload, large.Payload) {
		t.Errorf("the received payload of %d bytes differs from the published one", len(actual.Payload))
	}
	if sent := pair.Forward.Bytes(); sent > 1_500_000 {
		t.Errorf("sent %d bytes for a 1 MB event, so it was retransmitted while still in flight", sent)
	}
}

func TestLatestSkipsToTheNewestOfEachKey(t *testing.T) {
	const keys, count = 20, 5000
	env := newEnvironment(t)
	pair := env.startPair(lowBandwidth)
	r := env.subscribe(pair.To, client.Query{Pattern: "track", Latest: true})
	events := newTracks(count, func(n int, e *event.Event) { e.Key = fmt.Sprint(n % keys) })
	for start := 0; start < count; start += 100 {
		env.publish(pair.From, events[start:start+100]...)
	}
	newestByKey, delivered := map[string]int{}, 0
	for finalVersionCount := 0; finalVersionCount < keys; delivered++ {
		e := r.readEvent()
		if last, seen := newestByKey[e.Key]; seen && getSequence(e) <= last {
			t.Fatalf("key %s: event %d was followed by the older event %d", e.Key, last, getSequence(e))
		}
		newestByKey[fmt.Sprint(getSequence(e)%keys)] = getSequence(e)
		if getSequence(e) >= count-keys {
			finalVersionCount++
		}
	}
	if delivered > count/5 || pair.Forward.Bytes() > count*trackBytes/4 {
		t.Errorf("%d of %d events were delivered in %d bytes, expected most to be skipped", delivered, count, pair.Forward.Bytes())
	}
}

func TestExpiredEventsAreCountedAndNotSent(t *testing.T) {
	const count = 5000
	env := newEnvironment(t)
	pair := env.startPair(lowBandwidth)
	r := env.subscribe(pair.To, client.Query{Pattern: "track"})
	env.publish(pair.From, newTracks(count, func(_ int, e *event.Event) { e.TTL = 2 * time.Second })...)
	env.publish(pair.From, newTrack(count))

	delivered, lost, last := 0, 0, -1
	for last < count {
		switch d := r.readDelivery(); {
		case d.Kind == client.KindGap && d.Gap.Reason == "expired":
			lost += int(d.Gap.Lost)
		case d.Kind == client.KindEvent && getSequence(d.Event()) > last:
			delivered, last = delivered+1, getSequence(d.Event())
		default:
			t.Fatalf("after event %d: received %+v, expected a later event or an expiry gap", last, d)
		}
	}
	if delivered+lost != count+1 || pair.Forward.Bytes() > count*trackBytes/4 {
		t.Errorf("%d delivered and %d expired of %d, in %d bytes; expected every event to be counted and most not to be sent", delivered, lost, count+1, pair.Forward.Bytes())
	}
}

// Gossip declares a member dead after 10 seconds without a response. The two directions together take that long to carry 160 KB.
func TestGossipSurvivesSaturatedLink(t *testing.T) {
	env := newEnvironment(t)
	pair := env.startPair(lowBandwidth)
	forward, reverse := env.subscribe(pair.To, client.Query{Pattern: "track"}), env.subscribe(pair.From, client.Query{Pattern: "reply"})
	env.publish(pair.From, newTracks(5000)...)
	env.publish(pair.To, newTracks(5000, func(_ int, e *event.Event) { e.Shape = event.ShapeOf("reply", e.Shape.Names()...) })...)
	env.waitUntil("the link has been saturated for longer than the gossip timeout", func() bool {
		if !areAllMembersAlive(env, pair.From, pair.To) {
			t.Fatalf("a broker was declared away after %d bytes", pair.Forward.Bytes())
		}
		return pair.Forward.Bytes()+pair.Reverse.Bytes() > 160_000
	})
	t.Logf("sent %d bytes forward and %d in reverse", pair.Forward.Bytes(), pair.Reverse.Bytes())
	pair.Forward.SetShape(unlimited)
	pair.Reverse.SetShape(unlimited)
	forward.expectRange(0, 5000)
	reverse.expectRange(0, 5000)
}

// A broker that is short of CPU time correctly skips compression. So every round must be delivered intact, but only one has to be compressed.
func TestPredictableEventsCompressToFewBytesEach(t *testing.T) {
	const count = 2000
	env := newEnvironment(t)
	pair := env.startPair(lowBandwidth)
	r := env.subscribe(pair.To, client.Query{Pattern: "track"})
	events := make([]event.Event, count)
	for first, isCompressed := 0, false; !isCompressed; first += count {
		for i := range events {
			n := first + i
			ship, step := n%50, n/50
			events[i] = event.New("track", map[string]event.Value{
				"n": event.Integer(int64(n)), "name": event.Text(fmt.Sprintf("%x", generateRandomBytes(uint64(ship), 5))),
				"lat": event.Number(float64(ship*97_531+step*(ship%7)) / 1e5), "at": event.Time(time.Unix(1.7e9+int64(n), 0)),
			})
		}
		before := pair.Forward.Bytes()
		env.publish(pair.From, events...)
		for i := range events {
			if actual := r.readEvent(); !bytes.Equal(event.AppendValues(nil, actual.Values), event.AppendValues(nil, events[i].Values)) {
				t.Fatalf("event %d = %v, expected %v", first+i, actual, events[i])
			}
		}
		sent := pair.Forward.Bytes() - before
		t.Logf("%d events took %d bytes", count, sent)
		isCompressed = sent < 4*count
	}
}

package console

import (
	"flag"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

var trackCount = flag.Int("tracks", 0, "measure the frame rate with this many moving tracks")

// panScript pans the map on every animation frame for ten seconds, and returns statistics of the frame intervals.
const panScript = `new Promise((resolve) => {
	const map = document.getElementById("map"), times = [], start = performance.now();
	let last = start;
	requestAnimationFrame(function frame() {
		const now = performance.now();
		times.push(now - last);
		last = now;
		map.dispatchEvent(new KeyboardEvent("keydown", { key: times.length % 8 < 4 ? "ArrowLeft" : "ArrowRight", shiftKey: true }));
		if (now - start < 10000) return requestAnimationFrame(frame);
		times.sort((a, b) => a - b);
		const getQuantile = (fraction) => times[Math.floor(fraction * times.length)].toFixed(0);
		resolve(times.length / 10 + " frames/s, median " + getQuantile(0.5) + " ms, 99th percentile " + getQuantile(0.99) + " ms; " + document.getElementById("status").textContent);
	});
})`

// TestBrowserFrameRate logs the frame rate during panning while each track is updated once a second.
func TestBrowserFrameRate(t *testing.T) {
	if *trackCount == 0 {
		t.Skip("a measurement: pass -tracks 10000 -v")
	}
	b := brokertest.Start(t)
	c := brokertest.NewLocalClient(t, b)
	moveTracks := func(step, stride int) error {
		var batch []event.Event
		for n := step % stride; n < *trackCount; n += stride {
			sin, cos := math.Sincos(float64(n) + float64(step)/500)
			radius := 10 * math.Sqrt(float64(n)/float64(*trackCount))
			batch = append(batch, newTrackEvent(fmt.Sprint(n), 50+radius*cos, 10+2*radius*sin, float64(n%5000)))
		}
		return c.Publish(t.Context(), batch...)
	}
	must.Succeed(t, moveTracks(0, 1))
	p := openPage(t, startConsole(t, b, Options{}).URL+"/#filter=altitude<1000~5000&threshold=0.1")
	p.waitForText("#in-view", evaluate[string](p, fmt.Sprintf(`(%d).toLocaleString("en") + " in view"`, *trackCount)))
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		for step, tick := 0, time.Tick(50*time.Millisecond); moveTracks(step, 20) == nil; step++ {
			<-tick
		}
	})
	t.Log(evaluate[string](p, panScript))
}

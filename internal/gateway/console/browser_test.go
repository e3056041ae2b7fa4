package console

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/fieldcast/fieldcast/broker"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/test/netsim"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

func TestBrowserShowsTrackFilterAndCluster(t *testing.T) {
	brokers := brokertest.StartCluster(t, 2, func(i int, c *broker.Config) { c.Site = fmt.Sprint("site-", i) })
	proxy, err := netsim.Listen(startConsole(t, brokers[0], Options{}).Listener.Addr().String(), nil, nil)
	must.Succeed(t, err)
	defer proxy.Close()
	p := openPage(t, "http://"+proxy.Addr())
	remoteClient := brokertest.NewLocalClient(t, brokers[1])

	publish(t, remoteClient, newTrackEvent("heli-1", 54.3, 10.1, 3250))
	p.waitForText("#in-view", "1 in view")
	if !p.hasDrawnEvents() {
		t.Error("the track is counted but not drawn")
	}
	p.clickMap(0, 0)
	p.waitForText("#title", "heli-1")
	p.waitForText("#route", "b1b0")

	p.typeFilter("altitude <= ? 3000")
	p.waitForText("#error", "Column 13")
	p.waitForText("#mirror mark", "?")
	p.typeFilter("altitude <= 3000 ~1000")
	p.waitForText("#in-view", "0 in view")
	if p.hasDrawnEvents() {
		t.Error("the track no longer matches but is still drawn")
	}
	p.waitForText("#explanation", "No match")
	p.waitForText("#terms .curve", "3000")
	p.tabTo("#threshold")
	p.pressKeys(strings.Repeat(kb.ArrowLeft, 10))
	p.waitForText("#in-view", "1 in view")
	p.waitForText("#explanation .score", "0.75")
	p.waitForText("#command", "client --server "+brokers[0].Addr()+" sub '>' --where 'altitude <= 3000 ~1000' --threshold 0.7")

	p.click("#show-route")
	p.waitForText("#route-description", "b1 → b0")
	p.waitForText("#links .alive", "site-1")
	p.waitForText("#subscriptions", "altitude <= 3000 ~1000 at 0.7")
	must.Succeed(t, brokers[1].Close())
	p.waitForText("#alarm", "b1 cut off")
	p.waitForText("#diagram .broker.unreachable", "b1")

	p.click("#show-picture")
	target := startConsole(t, brokers[0], Options{}).Listener.Addr().String()
	proxy.SetTarget("")
	proxy.Reset()
	p.waitForText("#offline", "No connection to the broker")
	publish(t, brokertest.NewLocalClient(t, brokers[0]), event.Event{Shape: event.ShapeOf("track.air", "altitude"), Values: []event.Value{event.Number(1)}, Key: "published-offline"})
	proxy.SetTarget(target)
	p.waitForText("#rows", "published-offline")
	p.waitForText("#status", "Live")
}

func TestBrowserDoesNotParseTextAsMarkup(t *testing.T) {
	const markup = `<img src=x onerror="document.title='ran'">`
	b := brokertest.Start(t, func(c *broker.Config) { c.Site = "<img src=z>" })
	overlay, err := readOverlayText(t, fmt.Sprintf(`{"type":"Feature","properties":{"name":%q},"geometry":{"type":"Point","coordinates":[0,0]}}`, markup))
	must.Succeed(t, err)
	e := event.New("note", attributes{markup: event.Text(markup), "__proto__": event.Text("plain"), "name": event.Text(markup)})
	e.Key = markup
	publish(t, brokertest.NewLocalClient(t, b), e)
	filter := `__proto__ == "plain" and name != '<img src=y>'`
	p := openPage(t, startConsole(t, b, Options{Overlay: overlay}).URL+"/#filter="+url.QueryEscape(filter))

	p.waitForText("#rows", markup)
	p.click("#rows tr")
	p.waitForText("#title", markup)
	p.waitForText("#attributes", markup+markup)
	p.waitForText("#explanation .score", "1.00")
	p.waitForText("#command", `--where '__proto__ == "plain" and name != '\''<img src=y>'\'''`)
	p.click("#show-cluster")
	p.waitForText("#diagram", "<img src=z>")
	p.waitForText("#subscriptions", "<img src=y>")
	if evaluate[bool](p, `document.querySelector("main img") !== null || document.title === "ran"`) {
		t.Error("an attribute value was parsed as markup")
	}
}

func TestBrowserKeyboardControlAcrossAntimeridian(t *testing.T) {
	b := brokertest.Start(t)
	publish(t, brokertest.NewLocalClient(t, b), newTrackEvent("west", -17, 179.9, 100), newTrackEvent("east", -17, -179.9, 200), newTrackEvent("beyond", -17.2, -179, 300))
	p := openPage(t, startConsole(t, b, Options{}).URL)
	p.waitForText("#in-view", "3 in view")

	p.tabTo("#filter")
	p.pressKeys("alt")
	p.waitForText("#suggestions", "altitude")
	p.pressKeys(kb.Tab, "< 250")
	p.waitForText("#filter", "altitude < 250")
	p.waitForText("#in-view", "2 in view")

	// After fitting, the antimeridian is at the center of the map, between the two tracks.
	p.tabTo("#map")
	p.pressKeys("f", "-", "-", "-")
	p.pressKeys("n")
	p.waitForText("#title", "west")
	p.pressKeys("n")
	p.waitForText("#title", "east")
	p.pressKeys(kb.Escape)
	p.waitForText("#details", "(not shown)")

	// A box from just west of the antimeridian to past the eastern track.
	p.pressKeys("f", "-")
	p.tabTo(`#tools [value="box"]`)
	p.pressKeys(kb.Enter, kb.ArrowUp, kb.ArrowLeft, kb.Enter, kb.ArrowDown, kb.ArrowDown, strings.Repeat(kb.ArrowRight, 8), kb.Enter)
	p.waitForText("#filter", "altitude < 250 and box(-17.0")
	p.waitForText("#filter", ", 179.9")
	p.waitForText("#filter", ", -179.")
	p.waitForText("#in-view", "1 in view")
	p.tabTo("#all-events")
	p.pressKeys(" ")
	p.tabTo("#rows tr")
	p.pressKeys(kb.Enter)
	p.waitForText("#title", "east")

	p.click(`#tools [value="polygon"]`)
	for _, corner := range [][2]float64{{-50, 0}, {50, 0}, {0, 60}, {0, 60}} {
		p.clickMap(corner[0], corner[1])
	}
	p.waitForText("#terms", "polygon(")
	p.click(`#tools [value="circle"]`)
	p.clickMap(0, 0)
	p.clickMap(80, 0)
	p.waitForText("#filter", "altitude < 250 and within(")
	p.waitForText("#terms", "within(")
}

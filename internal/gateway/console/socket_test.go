package console

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/catalog"
	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
	pb "github.com/fieldcast/fieldcast/proto/fieldcast/v1"
)

// socketClient uses the WebSocket protocol as the page does.
type socketClient struct {
	*testing.T
	socket *websocket.Conn
}

func dialSocket(t *testing.T, url string) socketClient {
	socket, _, err := websocket.Dial(brokertest.NewContext(t), url+"/api", nil)
	must.Succeed(t, err)
	socket.SetReadLimit(-1)
	t.Cleanup(func() { _ = socket.CloseNow() })
	return socketClient{t, socket}
}

func (t socketClient) sendRequest(method, body string) {
	data, err := json.Marshal(request{ID: 1, Method: method, Body: jsontext.Value(body)}, encodeOptions)
	must.Succeed(t.T, err)
	must.Succeed(t.T, t.socket.Write(brokertest.NewContext(t), websocket.MessageText, data))
}

// waitForMessage reads messages, acknowledging each frame, and returns the first for which matches is true.
func (t socketClient) waitForMessage(matches func(message) bool) message {
	for {
		_, data, err := t.socket.Read(brokertest.NewContext(t))
		must.Succeed(t.T, err)
		var m message
		must.Succeed(t.T, json.Unmarshal(data, &m))
		if m.Items != nil {
			t.sendRequest(ackMethod, "{}")
		}
		if matches(m) {
			return m
		}
	}
}

func (t socketClient) call(method, body string) message {
	t.sendRequest(method, body)
	return t.waitForMessage(func(m message) bool { return m.ID != 0 })
}

// readEvents calls yield with each event until yield returns false.
func (t socketClient) readEvents(yield func(*eventJSON) bool) {
	t.waitForMessage(func(m message) bool {
		return slices.ContainsFunc(m.Items, func(i item) bool { return i.Event != nil && !yield(i.Event) })
	})
}

func TestSlowPageReceivesNewestEventsWithoutBlockingPublisher(t *testing.T) {
	t.Parallel()
	const keyCount, roundCount = 100, 300
	b := brokertest.Start(t)
	slowPage, c := dialSocket(t, startConsole(t, b, Options{}).URL), brokertest.NewLocalClient(t, b)
	slowPage.call("Subscribe", `{"pattern":">"}`)
	for round := range roundCount { // slowPage reads nothing during this loop
		batch := make([]event.Event, keyCount)
		for key := range batch {
			batch[key] = newTrackEvent(fmt.Sprint(key), 1, 2, float64(round+1))
		}
		publish(t, c, batch...)
	}
	receivedCount, newestCount := 0, 0
	slowPage.readEvents(func(r *eventJSON) bool {
		receivedCount++
		if r.Values[slices.Index(r.Names, "altitude")] == float64(roundCount) {
			newestCount++
		}
		return newestCount < keyCount
	})
	if receivedCount > keyCount*roundCount/2 {
		t.Errorf("the slow page received %d of %d events, expected at most half", receivedCount, keyCount*roundCount)
	}
}

func TestInvalidCallsAreRejectedWithoutEndingSubscription(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	page := dialSocket(t, startConsole(t, b, Options{}).URL)
	if actual := page.call("Update", `{}`).Error; actual == nil || actual.Code != "FailedPrecondition" {
		t.Errorf("Update without a subscription returned %+v, expected FailedPrecondition", actual)
	}
	page.call("Subscribe", `{"pattern":"track.*"}`)
	for _, invalid := range []struct {
		method, body, code string
		column             uint32
	}{
		{"Subscribe", `{"pattern":">","filter":"a > 1 and ?"}`, "InvalidArgument", 11},
		{"Update", `{"filter":"a > ?"}`, "InvalidArgument", 5},
		{"Explain", `{"filter":7}`, "InvalidArgument", 0},
		{"Explain", `{"filter":"\ud800"}`, "InvalidArgument", 0}, // an unpaired surrogate, as JSON.stringify writes it
		{"Publish", `{}`, "Unimplemented", 0},
		{"Forget", `{"name":"b0"}`, "Unimplemented", 0},
	} {
		if actual := page.call(invalid.method, invalid.body).Error; actual == nil || actual.Code != invalid.code || actual.Column != invalid.column {
			t.Errorf("call %+v returned the error %+v", invalid, actual)
		}
	}
	publish(t, brokertest.NewLocalClient(t, b), newTrackEvent("still", 1, 2, 3))
	page.readEvents(func(r *eventJSON) bool { return r.Key != "still" })
}

func TestSessionHasAtMostOneSubscriptionUntilClosed(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	page, api := dialSocket(t, startConsole(t, b, Options{}).URL), brokertest.NewLocalClient(t, b).API()
	waitForPatterns := func(expected ...string) {
		must.WaitUntil(t, fmt.Sprint("the subscriptions are ", expected), func() bool {
			list, err := api.Subscriptions(t.Context(), &pb.SubscriptionsRequest{})
			must.Succeed(t, err)
			return slices.EqualFunc(list.GetSubscriptions(), expected, func(s *pb.SubscriptionInfo, pattern string) bool { return s.GetPattern() == pattern })
		})
	}
	page.call("Subscribe", `{"pattern":"first"}`)
	page.call("Subscribe", `{"pattern":"second"}`)
	waitForPatterns("second")
	page.call("Unsubscribe", `{}`)
	waitForPatterns()
	page.call("Subscribe", `{"pattern":"third"}`)
	waitForPatterns("third")
	must.Succeed(t, page.socket.CloseNow())
	waitForPatterns()
}

func TestValuesAreExactAndPositionFollowsCatalog(t *testing.T) {
	t.Parallel()
	types, err := catalog.Parse("test", []byte("types:\n  buoy:\n    position: {lat: north, lon: east}\n"))
	must.Succeed(t, err)
	b := brokertest.Start(t)
	page := dialSocket(t, startConsole(t, b, Options{Catalog: types}).URL)
	page.call("Subscribe", `{"pattern":">"}`)
	publish(t, brokertest.NewLocalClient(t, b), event.New("buoy", attributes{
		"east": event.Number(190), "id": event.Integer(1<<53 + 1), "north": event.Text("12"), "seen": event.Time(time.Unix(0, 5)),
	}))
	page.readEvents(func(r *eventJSON) bool {
		const expected = "[12 -170] [190 map[integer:9007199254740993] 12 map[time:1970-01-01T00:00:00.000000005Z]]"
		if actual := fmt.Sprint(r.Position, r.Values); actual != expected {
			t.Errorf("position and values = %s, expected %s", actual, expected)
		}
		return false
	})
}

func TestGapOmitsUnknownLostCount(t *testing.T) {
	for lost, expected := range map[uint64]string{0: `{"gap":{"reason":"crash"}}`, 3: `{"gap":{"lost":3,"reason":"crash"}}`} {
		delivery := &client.Delivery{Kind: client.KindGap, Gap: &pb.Gap{Lost: lost, Reason: "crash"}}
		actual, err := json.Marshal(convertDelivery(delivery, nil), encodeOptions)
		must.Succeed(t, err)
		if string(actual) != expected {
			t.Errorf("JSON = %s, expected %s", actual, expected)
		}
	}
}

func TestFilesHaveSecurityPolicyAndETag(t *testing.T) {
	t.Parallel()
	server := startConsole(t, nil, Options{})
	get := func(path, etag string) *http.Response {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
		must.Succeed(t, err)
		r.Header.Set("If-None-Match", etag)
		response, err := server.Client().Do(r)
		must.Succeed(t, err)
		_, _ = io.Copy(io.Discard, response.Body)
		must.Succeed(t, response.Body.Close())
		return response
	}
	for _, path := range []string{"/", "/main.js", "/land.geojson"} {
		first := get(path, "")
		if policy := first.Header.Get("Content-Security-Policy"); !first.Uncompressed || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: status %s, compressed %v, policy %q; expected compression and a strict policy", path, first.Status, first.Uncompressed, policy)
		}
		if second := get(path, first.Header.Get("ETag")); second.StatusCode != http.StatusNotModified {
			t.Errorf("%s with its ETag: status %s, expected 304", path, second.Status)
		}
	}
}

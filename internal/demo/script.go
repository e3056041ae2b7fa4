package demo

import (
	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/internal/match"
)

// attributes maps the attribute names of an event to their values.
type attributes = map[string]event.Value

// subscriber is a named subscription at one broker.
type subscriber struct {
	name, broker string
	query        client.Query
}

func (s subscriber) matchesType(eventType string) bool {
	pattern, err := match.ParsePattern(s.query.Pattern)
	return err == nil && pattern.Matches(eventType)
}

var scriptSubscribers = []subscriber{
	{"plotter", "hq-1", client.Query{Pattern: "track.*"}},
	{"air-watch", "hq-2", client.Query{Pattern: "track.air", Threshold: 0.6,
		Filter: `kind in ("heli", "uav") and within(54.30, 10.15, 20km) ~15km weight 3 and altitude <= 3000 ~1000`}},
	{"pilots", "port-1", client.Query{Pattern: "track.*", Filter: `within(54.36, 10.17, 8km) ~10km`, Threshold: 0.6}},
	{"drone-alert", "port-2", client.Query{Pattern: "track.air", Filter: `kind == "uav" and altitude <= 400 ~600`, Threshold: 0.6}},
	{"convoy", "valley", client.Query{Pattern: "report.engineering", Filter: `passable == true and load_tonnes >= 40 ~20`, Threshold: 0.6}},
}

// scriptStep is an event and the broker at which it is published.
type scriptStep struct {
	broker, description string
	event               event.Event
}

func buildScript() []scriptStep {
	text, number := event.Text, event.Number
	newAircraftEvent := func(id, kind string, lat, lon, altitude float64) event.Event {
		return event.New("track.air", attributes{"icao24": text(id), "kind": text(kind), "lat": number(lat), "lon": number(lon), "altitude": number(altitude)})
	}
	newBridgeEvent := func(id string, tonnes float64) event.Event {
		return event.New("report.engineering", attributes{"asset": text(id), "passable": event.Bool(true), "load_tonnes": number(tonnes)})
	}
	return []scriptStep{
		{"airfield", "a drone over the harbor at 550 ft", newAircraftEvent("d00001", "uav", 54.35, 10.16, 550)},
		{"airfield", "a helicopter 24 km out at 3,200 ft", newAircraftEvent("d00002", "heli", 54.084, 10.15, 3200)},
		{"airfield", "an airliner far to the south", newAircraftEvent("d00003", "jet", 53.2, 9.9, 34000)},
		{"port-2", "a tanker 10 km from the pilots", event.New("track.sea", attributes{"MMSI": event.Integer(999000001), "lat": number(54.45), "lon": number(10.17)})},
		{"hq-2", "a bridge rated for 35 t", newBridgeEvent("north-bridge", 35)},
		{"hq-2", "a bridge rated for 12 t", newBridgeEvent("mill-bridge", 12)},
		{"valley", "a weather report", event.New("report.weather", attributes{"station_id": text("DEMO"), "temp_c": number(4)})},
	}
}

package demo

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/event"
)

// This file generates the traffic of live mode. It is set in the western Baltic, and moves much faster than real time.

// liveSubscribers cause events to flow between the sites.
var liveSubscribers = []subscriber{
	{"plotter", "hq-1", client.Query{Pattern: "track.*", Latest: true}},
	{"air-watch", "hq-2", client.Query{Pattern: "track.air", Filter: `kind in ("heli", "uav") and altitude <= 3000 ~1000`, Threshold: 0.6}},
	{"duty-officer", "hq-2", client.Query{Pattern: "report.>", Durable: "duty-officer"}},
	{"pilots", "port-1", client.Query{Pattern: "track.*", Filter: `within(54.45, 10.25, 20km) ~20km`, Threshold: 0.6}},
	{"drone-alert", "port-2", client.Query{Pattern: "track.air", Filter: `kind == "uav"`}},
	{"rescue", "valley", client.Query{Pattern: "track.air", Filter: `kind == "heli"`}},
	{"convoy", "valley", client.Query{Pattern: "report.engineering"}},
}

// trafficSource publishes synthetic events at one broker.
type trafficSource struct {
	broker         string
	periodTicks    int
	generateEvents func(elapsedSeconds float64) []event.Event
}

var trafficSources = []trafficSource{
	{"airfield", 1, generateAircraftTracks},
	{"port-1", 2, func(elapsedSeconds float64) []event.Event { return generateVesselTracks(elapsedSeconds, 0) }},
	{"port-2", 2, func(elapsedSeconds float64) []event.Event { return generateVesselTracks(elapsedSeconds, 1) }},
	{consoleBroker, 2, generateBridgeReports},
	{radioBroker, 6, generateSituationReports},
}

// roundNumber rounds x to the nearest multiple of 1/scale.
func roundNumber(x, scale float64) event.Value { return event.Number(math.Round(x*scale) / scale) }

// generateAircraftTracks moves each aircraft around its own circle, at an oscillating altitude.
func generateAircraftTracks(elapsedSeconds float64) (events []event.Event) {
	const (
		kmPerDegree = 111.2 // of latitude
		cosLatitude = 0.58  // the length of a degree of longitude relative to one of latitude
	)
	random := rand.New(rand.NewPCG(2, 9)) // a fixed seed gives the same aircraft in every call
	for _, fleet := range []struct {
		kind                                         string
		count                                        int
		radiusKm, knots, altitudeFeet, spreadDegrees float64
	}{{"heli", 8, 16, 150, 1800, 0.4}, {"uav", 5, 6, 80, 600, 0.3}, {"prop", 10, 30, 220, 5000, 0.4}, {"jet", 7, 45, 330, 14000, 0.2}} {
		for i := range fleet.count {
			centerLat := 54.55 + fleet.spreadDegrees*(2*random.Float64()-1)
			centerLon := 10.7 + fleet.spreadDegrees*(2*random.Float64()-1)/cosLatitude
			radiusKm := fleet.radiusKm * (0.6 + 0.8*random.Float64())
			direction := float64(1 - i%2*2) // 1 is clockwise, -1 counterclockwise
			angle := 2*math.Pi*random.Float64() + direction*elapsedSeconds*fleet.knots/220/radiusKm
			sin, cos := math.Sincos(angle)
			events = append(events, event.New("track.air", attributes{
				"icao24":      event.Text(fmt.Sprintf("de%04x", len(events))),
				"callsign":    event.Text(fmt.Sprintf("SIM%02d", len(events)+1)),
				"kind":        event.Text(fleet.kind),
				"groundspeed": event.Number(fleet.knots),
				"lat":         roundNumber(centerLat+radiusKm*cos/kmPerDegree, 1e4),
				"lon":         roundNumber(centerLon+radiusKm*sin/kmPerDegree/cosLatitude, 1e4),
				"altitude":    event.Number(25 * math.Round(fleet.altitudeFeet*(1+0.7*math.Sin(2*angle+float64(i)))/25)),
				"track":       roundNumber(math.Mod(math.Atan2(direction*cos, -direction*sin)*180/math.Pi+360, 360), 1),
			}))
		}
	}
	return events
}

// shippingRoutes[portIndex][routeIndex] is a list of waypoints, each a latitude and a longitude.
var shippingRoutes = [2][][][2]float64{
	{
		{{54.48, 10.28}, {54.55, 10.65}, {54.60, 11.10}, {54.52, 11.50}, {54.40, 11.90}},
		{{54.50, 10.25}, {54.62, 10.62}, {54.72, 10.86}, {54.98, 10.98}, {55.18, 11.04}},
	},
	{
		{{54.05, 10.98}, {54.13, 11.25}, {54.24, 11.55}, {54.36, 11.95}},
		{{54.52, 10.20}, {54.68, 10.22}, {54.84, 10.16}, {54.98, 10.13}},
	},
}

// generateVesselTracks moves each vessel of one port back and forth along its route,
// with an offset to one side that depends on its direction.
func generateVesselTracks(elapsedSeconds float64, portIndex int) (events []event.Event) {
	const routesPerPort, vesselsPerRoute = 2, 4
	for routeIndex, waypoints := range shippingRoutes[portIndex] {
		for i := range vesselsPerRoute {
			vesselID := (portIndex*routesPerPort+routeIndex)*vesselsPerRoute + i + 1
			knots := 12 + 3*float64(i)
			phase := math.Pi * (2*float64(i)/vesselsPerRoute + 0.2*float64(routeIndex+1) + elapsedSeconds*knots/5000)
			// The factor 0.999 keeps legIndex below legCount at the end of the route.
			legCount := float64(len(waypoints) - 1)
			legIndex, legFraction := math.Modf(0.999 * legCount * (1 - math.Cos(phase)) / 2)
			from, to := waypoints[int(legIndex)], waypoints[int(legIndex)+1]
			offsetDegrees := 0.02 * math.Sin(phase)
			events = append(events, event.New("track.sea", attributes{
				"MMSI":       event.Integer(int64(999000100 + vesselID)),
				"VesselName": event.Text(fmt.Sprintf("DEMO %d", vesselID)),
				"VesselType": event.Number(float64(60 + i%3*10)),
				"SOG":        event.Number(knots),
				"lat":        roundNumber(from[0]+legFraction*(to[0]-from[0])-offsetDegrees, 1e4),
				"lon":        roundNumber(from[1]+legFraction*(to[1]-from[1])+offsetDegrees, 1e4),
			}))
		}
	}
	return events
}

// generateBridgeReports returns the events that form the backlog for radioBroker while the radio link is down.
func generateBridgeReports(elapsedSeconds float64) (events []event.Event) {
	for i, position := range [][2]float64{{54.40, 11.11}, {54.66, 9.94}, {54.24, 10.28}} {
		tonnes := math.Round(35 + 25*math.Sin(elapsedSeconds/30+float64(2*i)))
		events = append(events, event.New("report.engineering", attributes{
			"asset": event.Text(fmt.Sprintf("demo-bridge-%d", i+1)), "kind": event.Text("bridge"), "passable": event.Bool(tonnes > 15),
			"load_tonnes": event.Number(tonnes), "lat": event.Number(position[0]), "lon": event.Number(position[1]),
		}))
	}
	return events
}

// generateSituationReports returns one event per team. These events have no position.
func generateSituationReports(elapsedSeconds float64) (events []event.Event) {
	for i, team := range []struct{ name, category, summary string }{
		{"alpha", "flood", "Exercise: water over the mill road"},
		{"bravo", "medical", "Exercise: two casualties at the school"},
		{"charlie", "supply", "Exercise: pumps need diesel"},
		{"delta", "fire", "Exercise: smoke from a barn"},
	} {
		oscillation := math.Sin(elapsedSeconds/15 + 1.7*float64(i))
		events = append(events, event.New("report.situation", attributes{
			"team": event.Text(team.name), "category": event.Text(team.category), "summary": event.Text(team.summary),
			"severity": event.Integer(int64(math.Round(3 + 1.4*oscillation))), "people": event.Integer(int64(14 + 10*oscillation)),
		}))
	}
	return events
}

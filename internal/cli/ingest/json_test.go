package ingest

import (
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/event"
)

func TestJSON(t *testing.T) {
	const twoRecords = "a=1 | a=2"
	numberKinds := map[string]event.Kind{"a": event.KindNumber}
	runTestCases(t, []testCase{
		{name: "nested records", input: `{"old":{"list":[{"a":0}]},"x":[{"list":[]}],"data":{"y":{},"list":[{"a":1},{"a":2}],"z":[]},"n":2}{"data":{"list":[{"a":3}]}}`,
			options: Options{RecordsPath: "data.list"}, expected: "a=1 | a=2 | a=3"},
		{name: "nested records without --records", input: `{"d":{"l":[{"a":1},{"a":2}]}}`, expected: `d.l="[{\"a\":1},{\"a\":2}]"`, expectedMessage: `--records "d.l"`},
		{name: "concatenated files with byte order marks", input: "\ufeff{\"a\":1}\n\ufeff{\"a\":2}\n", expected: "a=1 | a=2"},
		{name: "null causes no name conflict", input: `{"fixme":null,"FIXME":1}`, expected: "FIXME=1"},
		{name: "empty collection with sorted members", input: `{"features":[ ],"type":"FeatureCollection"}`, expected: ""},
		{name: "collection in an array", input: `[{"type":"FeatureCollection","features":[{}]}]`, expected: "!line 1 (record 1)", expectedMessage: "whole feature collection"},
		{name: "MultiPoint with one point", input: `{"type":"Feature","geometry":{"type":"MultiPoint","coordinates":[ [ 1, 2 ] ]}}`, expected: "lat=2f lon=1f"},
		{name: "Python's NaN", input: `{"a": NaN}{"a": 1}`, expected: "!line 1 | a=1", expectedMessage: "write null"},
		{name: "CSV flags", input: `{"a":"M"}`, options: Options{Table: TableOptions{Missing: []string{"M"}}}, expected: `a="M"`, expectedMessage: "no effect"},
		{name: "kinds", input: `{"i":1,"f":1.0,"e":1e3,"s":"17","b":true,"n":null,"l":[1, "x"],"t":"2020-06-30T12:00:00Z","u":"\u00e9\n"}`,
			expected: `i=1 f=1f e=1000f s="17" b=true l="[1, \"x\"]" t=@2020-06-30T12:00:00Z u="é\n"`},
		{name: "nested", input: `{"a":{"b":{"c":1},"d":2},"e":{},"f":3}`, expected: "a.b.c=1 a.d=2 f=3"},
		{name: "integer overflow", input: `{"a":18446744073709551615}`, expected: `a="18446744073709551615"`, expectedMessage: "preserve its digits"},
		{name: "JSON Lines", input: "{\"a\":1}\n\n \n{\"a\":2}\n", expected: twoRecords},
		{name: "array", input: " [\n{\"a\":1},\n{\"a\":2}\n]", expected: twoRecords},
		{name: "indented", input: "{\n \"a\": 1\n}\n{\n \"a\": 2\n}", expected: twoRecords},
		{name: "JSON text sequence", input: "\x1e{\"a\":1}\n\x1e{\"a\":2}\n", expected: twoRecords},
		{name: "records inside an object", input: `{"now":1,"ships":[{"a":1},{"a":2}],"more":{"x":[1]}}`, options: Options{RecordsPath: "ships"}, expected: twoRecords},
		{name: "records inside an object without --records", input: `{"s":[{"a":1}]}`, expected: `s="[{\"a\":1}]"`, expectedMessage: `--records "s"`},
		{name: "--records names no array", input: `{"now":1}`, options: Options{RecordsPath: "ships"}, expected: "!line 1", expectedMessage: "--records"},
		{name: "features member that is not GeoJSON", input: `{"features":[1,2]}`, expected: `features="[1,2]"`},
		{name: "catalog kind does not convert strings", input: `{"a":"1.5"}`, options: Options{CatalogKinds: numberKinds}, expected: `a="1.5"`, expectedMessage: "--kind"},
		{name: "--kind converts strings", input: `{"A":"1.5"}{"a":"x"}`, options: Options{Kinds: numberKinds}, expected: `A=1.5f | a="x"`, expectedMessage: "is not a valid number"},
		{name: "malformed lines", input: "{\"a\":\"x\n{\"a\":1}\n{\"a\":\n{\"a\":NaN}\noops\n{\"a\":1,\"A\":1}\n{\"a\":1e999}\n{\"a\":2}\n{\"a\"",
			expected: "!line 1 | a=1 | !line 3 | !line 4 | !line 5 | !line 6 | !line 7 | a=2 | !line 9"},
		{name: "truncated first line", input: "{\"a\":1,\n{\"a\":2}\n", expected: "!line 1 | a=2"},
		{name: "malformed array", input: `[{"a":1},5,[6],{a},{"a":2},`, expected: "a=1 | !line 1 (record 2) | !line 1 (record 3) | !line 1 (record 4) | a=2 | !line 1", expectedMessage: "may be missing"},
		{name: "nesting limit", input: strings.Repeat(`{"a":`, 40) + "1" + strings.Repeat("}", 40), expected: "!line 1", expectedMessage: "32 levels deep"},
	})
}

func TestGeoJSON(t *testing.T) {
	buildFeature := func(properties, geometry string) string {
		return `{"geometry":` + geometry + `,"id":"f","properties":` + properties + `,"type":"Feature"}`
	}
	const point, expected = `{"type":"Point","coordinates":[8, 47.5, 400]}`, `a=1 id="f" lat=47.5f lon=8f elevation=400f`
	pointFeature := buildFeature(`{"a":1}`, point)
	runTestCases(t, []testCase{
		{name: "feature", input: pointFeature, expected: expected},
		{name: "collection", input: `{"type":"FeatureCollection","features":[` + pointFeature + "," + pointFeature + `],"bbox":[1,2]}`, expected: expected + " | " + expected},
		{name: "type last", input: `{"features": [` + pointFeature + `],"type":"FeatureCollection"}`, expected: expected},
		{name: "no features", input: `{"type":"FeatureCollection","features":[]}`, expected: ""},
		{name: "projected coordinates", input: `{"crs":{"name":"EPSG::3857"},"features":[` + pointFeature + `]}`, expected: expected, expectedMessage: "EPSG:3857"},
		{name: "conflicting names", input: buildFeature(`{"ID":7,"LON":8}`, point), expected: `ID_2=7 LON=8 id="f" lat=47.5f elevation=400f`, expectedMessage: "ID_2"},
		{name: "nulls", input: buildFeature("null", "null"), expected: `id="f"`},
		{name: "LineString", input: buildFeature("{}", `{"type":"LineString","coordinates":[[1,2],[3,4]]}`), expected: `id="f"`, expectedMessage: "payload"},
		{name: "point without latitude", input: buildFeature("{}", `{"type":"Point","coordinates":[1]}`), expected: "!line 1", expectedMessage: "longitude, latitude"},
	})
}

package fuzzy

import (
	"errors"
	"math"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

func TestCompileRejectsInvalidFilters(t *testing.T) {
	// In each filter, § marks the expected error column.
	for marked, expected := range map[string]string{
		"x >§":                   "expected a value",
		"x > 1 and §":            "attribute's name",
		"é == §heli":             `"quotes"`,
		"x > 1 §y > 2":           `join conditions`,
		"x > 1 §&& y > 2":        `join conditions`,
		"x §like 1":              "an operator",
		"wind §speed > 1":        "backquotes",
		"(x > 1§":                "close the parenthesis",
		"x > 1§)":                "unmatched closing parenthesis",
		"(§)":                    "attribute's name",
		"x == §'a":               "closing quote",
		`x == "a§\q"`:            "escape",
		`x == "§\ud83d"`:         "unpaired surrogate",
		`x == "§\`:               "escape",
		"§`x > 1":                "closing backquote",
		"§`` > 1":                "empty",
		"x == '§\xff'":           "UTF-8",
		"x == §null":             "not has",
		"x §is not NULL":         "not has",
		"x =§> 1":                "the operators",
		"x <§> 1":                "the operators",
		"t > 2026§-05-01":        "time in quotes",
		"x > 1§,5":               "decimal point",
		"5 < §x":                 "name first",
		"x == §“a”":              "straight",
		"x > §−1":                "hyphen",
		"x > 1 ~10§%":            "own unit",
		"t > 1 ~30 min§":         "minutes",
		"x §~ 5":                 "near another",
		"has§(x)":                "without parentheses",
		"x > §0x10":              "decimal",
		"x > §1_000":             "decimal",
		"x > §3km":               "unit",
		"x > §1e999":             "too large",
		"x > §NaN":               "expected a value",
		"x in (§)":               "expected a value",
		"x in (1 §2)":            `"," or ")"`,
		"x in §1":                `"("`,
		"x not §between 1 and 2": `before its name`,
		"x starts §'a'":          `"with"`,
		"x contains §1":          "quotes",
		"x between 1§, 2":        `"and"`,
		"x between §2 and 1":     "swap",
		`x > §"100"`:             "no order",
		`x > §"2026-05-01"`:      "RFC 3339",
		"x <= §true":             "no order",
		`x between 1 and §"2026-05-01T00:00:00Z"`: "same kind",
		`x > "2026-05-01T00:00:00Z" ~§30`:         "duration",
		`x > "2026-05-01T00:00:00Z" ~§3min`:       "duration",
		"x > 1 ~§5km":                             "plain number",
		"x > 1 ~§0":                               "positive",
		"x > 1 ~§-1":                              "positive",
		"x > 1 §~":                                "catalog",
		"x > 1 §~ gauss":                          "catalog",
		"x > 1 ~1 §gaussian":                      "the shapes are",
		"x > 1 weight §0":                         "positive",
		"x > 1 weight 1 §~2":                      "order",
		"x > 1 §gauss":                            "order",
		"x > 1 §min 0.3":                          "soft term",
		"x > 1 ~1 min §1.5":                       "0 to 1",
		"x != 1 §~1":                              "cannot be applied to",
		"x in (1) §~1":                            "cannot be applied to",
		`x == "1" §~1`:                            "number or a time",
		"x == true §~1":                           "number or a time",
		`x contains "a" §~1`:                      "cannot be applied to",
		"has x §~1":                               "cannot be applied to",
		"not x > 1 §~1":                           "cannot be applied to",
		"(x > 1) §~1":                             "cannot be applied to",
		"not (x > 1 §~1)":                         "inside parentheses",
		"(x > 1 §~1) and y > 1":                   "inside parentheses",
		"(x > 1 §weight 2) weight 2":              "inside parentheses",
		"y > 1 and (x > 1 §~1 or z > 1)":          "inside parentheses",
		"within(1, 2, §3)":                        "unit",
		"within(1, 2, §-3km)":                     "positive",
		"within(1, 2, 3km) ~§3":                   "unit",
		"within(§91, 2, 3km)":                     "latitude",
		"within(1, §361, 3km)":                    "longitude",
		"within(1, 2§)":                           "radius",
		"box(§2, 0, 1, 1)":                        "swap",
		"§polygon(0 0, 1 1, 0 0)":                 "three",
		"polygon(0§, 0, 1, 1)":                    "longitude",
		"§polygon(0 -180, 0 180, 9 180)":          "shorter direction",
		"§polygon(-5 0, 5 120, 5 -120)":           "either side",
		"hdg > §400":                              "angle",
		"hdg >= §360":                             "angle",
	} {
		before, after, _ := strings.Cut(marked, "§")
		_, err := Compile(before+after, Options{Defaults: testCatalog{}})
		compileErr, ok := errors.AsType[*Error](err)
		if column := len([]rune(before)) + 1; !ok || compileErr.Column != column || !strings.Contains(compileErr.Message, expected) {
			t.Errorf("%s: error = %v, expected column %d and %q", marked, err, column, expected)
		} else if !strings.Contains(compileErr.Message, "; ") {
			t.Errorf("%s: error %q contains no remedy", marked, err)
		}
	}
}

func TestLimits(t *testing.T) {
	newNestedBuilder := func(open, end string) func(int) string {
		return func(n int) string { return strings.Repeat(open, n) + "x > 1" + strings.Repeat(end, n) }
	}
	for _, c := range []struct {
		limit     int
		buildText func(int) string
	}{
		{MaxDepth, newNestedBuilder("(", ")")},
		{MaxDepth, newNestedBuilder("not ", "")},
		{MaxDepth, newNestedBuilder("a > 1 and not (b > 1 or c > 1 and ", ")")},
		{DefaultLimits.Values, func(n int) string { return "x in (1" + strings.Repeat(",2", n-1) + ")" }},
		{DefaultLimits.Values, func(n int) string { return "x in (1) or polygon(0 0, 1 1" + strings.Repeat(",0 1", n-3) + ")" }},
		{DefaultLimits.Bytes, func(n int) string { return strings.Repeat(" ", n) }},
	} {
		if _, err := Unmarshal(mustCompile(t, c.buildText(c.limit), 0).Marshal()); err != nil {
			t.Errorf("%.50s: %v", c.buildText(c.limit), err)
		}
		if _, err := Compile(c.buildText(c.limit+1), Options{}); err == nil || !strings.Contains(err.Error(), "limit of "+strconv.Itoa(c.limit)) {
			t.Errorf("%.50s: error at limit+1 = %v, expected it to name the limit", c.buildText(c.limit), err)
		}
	}
	if _, err := Compile("x in (1, 2, 3)", Options{Limits: Limits{Values: 2}}); err == nil {
		t.Error("Compile accepted 3 values with Limits.Values = 2")
	}
	for _, threshold := range []float64{-0.1, 1.1, math.NaN()} {
		if _, err := Compile("", Options{Threshold: threshold}); err == nil {
			t.Errorf("Compile accepted threshold %v", threshold)
		}
	}
}

func TestNotationDoesNotChangeEncoding(t *testing.T) {
	for a, b := range map[string]string{
		"X=30 AND y IN('b',-0.0,\"a\",'a')": `x == 3e1 and y in (0, "a", "b")`,
		"((x > 1 ~2 linear weight 1))":      "x > 1 ~2",
		"within(1, 350, 1000 m) ~":          "within(1, -10, 1km) ~5km smooth",
		"(x == 1) and x in (2)":             "x == 1 and x == 2",
	} {
		if mustCompile(t, a, 0).Key() != mustCompile(t, b, DefaultThreshold).Key() {
			t.Errorf("%s and %s have different encodings", a, b)
		}
	}
	if mustCompile(t, "x > 1 ~1", 0.5).Key() == mustCompile(t, "x > 1 ~1", 0.6).Key() {
		t.Error("filters with different thresholds have the same encoding")
	}
}

func TestFilterMemoryUsage(t *testing.T) {
	filters := make([]*Filter, 5000)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for i := range filters {
		filters[i], _ = Compile(typicalFilters["hard"]+" and altitude != "+strconv.Itoa(i), Options{})
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	if bytesPerFilter := (int(after.HeapAlloc) - int(before.HeapAlloc)) / len(filters); bytesPerFilter > 300 {
		t.Errorf("a filter of four terms uses %d bytes, expected at most 300", bytesPerFilter)
	}
	runtime.KeepAlive(filters)
}

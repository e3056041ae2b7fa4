package fuzzy

import (
	"strings"
	"testing"
)

func wrapInSubscription(body string) string { return "<subscription>\n" + body + "\n</subscription>" }

var xmlConstraints = map[string]string{
	`<constraint attribute="高度" predicate="≥" value="500" tolerance="50" shape="Gauss" weight="2" min="0.3"/>`:                                    "高度 >= 500 ~50 gauss weight 2 min 0.3",
	`<constraint attribute="a b" predicate="&lt;" value=" 1e3 "/><constraint attribute="c" predicate="has" negate="true"/>`:                       "`a b` < 1000 and not has c",
	`<constraint attribute="k" predicate="not-in"><value>1</value><value kind="text">2</value><value>true</value><value>a"b</value></constraint>`: `k not in (1, "2", true, 'a"b')`,
	`<constraint attribute="k" predicate="eq" value='x" or has y or k == "z'/>`:                                                                   `k == 'x" or has y or k == "z'`,
	`<constraint attribute="k" predicate="starts-with" value="12"/>`:                                                                              `k starts with "12"`,
	`<constraint attribute="hdg" predicate="between" tolerance="default"><value>350</value><value>10</value></constraint>`:                        "hdg between 350 and 10 ~",
	`<constraint attribute="t" predicate="ge" value="2026-05-01T12:00:00Z" tolerance="30m"/>`:                                                     `t >= "2026-05-01T12:00:00Z" ~30m`,
	`<group><constraint attribute="position" predicate="within" value="1, 2, 3 km" tolerance="1 nm"/></group>
	 <group><constraint predicate="polygon"><value>0 0,
	 1 1, 0 1</value></constraint></group>`: "within(1, 2, 3km) ~1nm or polygon(0 0, 1 1, 0 1)",
	"<!-- everything -->": "",
}

func TestXMLCompilesToTheSameFilter(t *testing.T) {
	for body, expected := range xmlConstraints {
		s, err := FromXML(strings.NewReader("\ufeff<?xml version='1.0' encoding='UTF-8'?>" + wrapInSubscription(body)))
		if err != nil || mustCompile(t, s.Filter, 0).Key() != mustCompile(t, expected, 0).Key() {
			t.Errorf("%s: Filter = %q, error %v; expected %s", body, s.Filter, err, expected)
		}
	}
}

func TestXMLErrorsIncludeLineNumber(t *testing.T) {
	const constraintPrefix = `<constraint attribute="x" `
	for document, expected := range map[string]string{
		"":                                     "line 1: the document has 0",
		"\n<filter/>":                          "line 2: <filter> is not allowed here",
		`<subscription threshold="0"/>`:        "line 1: the threshold",
		"<subscription/><subscription/>":       "exactly one",
		"<?xml version='1.0' encoding='GBK'?>": "UTF-8",
		wrapInSubscription("x > 1"):            "line 2: the text",
		wrapInSubscription("<group/>"):         "line 2: the group is empty",
		wrapInSubscription(constraintPrefix + `predicate="has"/>` + "\n<group/>"):               "line 3: constraints and groups",
		wrapInSubscription(constraintPrefix + `predicate="<" value="1"/>`):                      "line 2: unescaped <",
		wrapInSubscription(constraintPrefix + `predicate="like" value="1"/>`):                   "line 2: the predicate",
		wrapInSubscription(constraintPrefix + `predicate="gt" value="1" tolerence="1"/>`):       `line 2: <constraint> has no attribute "tolerence"`,
		wrapInSubscription(constraintPrefix + `predicate="gt" value="1" value="2"/>`):           "line 2: the attribute value is given twice",
		wrapInSubscription(constraintPrefix + `predicate="between" value="1"/>`):                "line 2: between takes 2",
		wrapInSubscription(constraintPrefix + `predicate="gt" value="high"/>`):                  `line 2: in x > "high"`,
		wrapInSubscription(constraintPrefix + `predicate="eq" value="a" kind="number"/>`):       "line 2: \"a\" is not of kind",
		wrapInSubscription(constraintPrefix + `predicate="gt" value="1" shape="gauss"/>`):       "line 2: a shape needs",
		wrapInSubscription(constraintPrefix + `predicate="gt" value="1" weight="1 or has y"/>`): "line 2: weight is",
		wrapInSubscription(`<constraint predicate="box" value="0,0,1,1) or (x"/>`):              "line 2: box takes",
		wrapInSubscription("<!--" + strings.Repeat(" ", maxXMLBytes) + "-->"):                   "exceeds the limit",
	} {
		if _, err := FromXML(strings.NewReader(document)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.200s: error = %v, expected %s", document, err, expected)
		}
	}
}

package match

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fieldcast/fieldcast/event"
	"github.com/fieldcast/fieldcast/fuzzy"
)

func TestSchemaRegistryRecordsEachValueClassOnce(t *testing.T) {
	registry := NewSchemaRegistry()
	observer, shape := registry.NewObserver(), event.ShapeOf("wx", "Visibility", "unset")
	for i, step := range []struct {
		value   event.Value
		changed bool
	}{
		{event.Number(1), true}, {event.Number(2), false}, {event.Text(""), true}, {event.Text("0035"), true},
		{event.Text("7"), false}, {event.Text("10+"), true}, {event.Text("other"), false}, {event.Value{}, false},
	} {
		versionBefore := registry.Version()
		e := event.Event{Shape: shape, Values: []event.Value{step.value}}
		observer.Observe(&e)
		registry.NewObserver().Observe(&e)
		if changed := registry.Version() != versionBefore; changed != step.changed {
			t.Errorf("step %d: version changed = %v, expected %v", i, changed, step.changed)
		}
	}
	e := event.New("wx", map[string]event.Value{"visibility": event.Bool(true), "a": event.Text("a" + strings.Repeat("é", 100))})
	observer.Observe(&e)
	expected := []fuzzy.AttributeSummary{
		{Name: "a", Kinds: 1 << event.KindText, SampleText: "a" + strings.Repeat("é", 19)},
		{Name: "Visibility", Kinds: 1<<event.KindNumber | 1<<event.KindText | 1<<event.KindBool, SampleText: "10+", HasDigitText: true},
	}
	if actual := registry.GetAttributes("wx"); !slices.Equal(actual, expected) {
		t.Errorf("attributes = %v, expected %v", actual, expected)
	}
	if allocations := testing.AllocsPerRun(10, func() { observer.Observe(&e) }); allocations > 0 {
		t.Errorf("Observe made %v allocations for an event that it had already reported, expected 0", allocations)
	}
	registry.RemoveType("wx")
	if len(registry.ListTypes()) != 0 {
		t.Errorf("types = %v after removing the only one, expected none", registry.ListTypes())
	}
	observer.Observe(&e)
	if len(registry.GetAttributes("wx")) != 2 {
		t.Errorf("attributes = %v after observing a removed type again, expected 2", registry.GetAttributes("wx"))
	}
}

func TestSchemaRegistryEnforcesLimits(t *testing.T) {
	registry := NewSchemaRegistry()
	observer := registry.NewObserver()
	for i := range maxTypes + 10 {
		for _, eventType := range []string{"one", fmt.Sprint("t", i)} {
			e := event.New(eventType, map[string]event.Value{fmt.Sprint("a", i): event.Integer(1)})
			observer.Observe(&e)
		}
	}
	if types := registry.ListTypes(); len(types) != maxTypes || len(registry.GetAttributes("one")) != maxAttributesPerType || len(observer.classesByShape) > maxObserverCacheBytes/cachedShapeBytes {
		t.Fatalf("%d types, %d attributes of one type and %d cached shapes; expected %d, %d and at most %d",
			len(types), len(registry.GetAttributes("one")), len(observer.classesByShape), maxTypes, maxAttributesPerType, maxObserverCacheBytes/cachedShapeBytes)
	}
}

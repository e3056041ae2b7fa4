// Package must checks errors and conditions in tests.
package must

import (
	"strings"
	"testing"
	"time"
)

// Get returns value, or panics if err is not nil. It wraps calls that set up a test.
func Get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Succeed fails and stops the test if err is not nil.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// FailWith fails the test, without stopping it, unless err's message contains substring.
func FailWith(t testing.TB, err error, substring string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), substring) {
		t.Errorf("error = %v, expected one that contains %q", err, substring)
	}
}

// WaitUntil polls condition until it returns true. After a minute it fails the test, with description in the message.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

package console

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/fieldcast/fieldcast/internal/test/testutil/brokertest"
	"github.com/fieldcast/fieldcast/internal/test/testutil/must"
)

// page is the console in a headless Chromium. An exception or a content security policy violation fails the test.
type page struct {
	*testing.T
	ctx context.Context
}

func openPage(t *testing.T, url string) page {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("needs Chromium: apt-get install chromium")
	}
	// It opens only this test's pages, and its sandbox does not start as root or in most containers.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.WindowSize(1400, 900))
	browser, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(browser)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				t.Errorf("the page reports at %s:%d: %s", m.URL, m.Line+1, m.Text)
			} else {
				t.Log(m.URL, m.Text)
			}
		}
	}()
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx)
		closeTab()
		stop()
		<-done
	})
	p := page{t, ctx}
	p.runActions(chromedp.Navigate(url))
	p.waitForText("#status", "Live")
	return p
}

func (p page) runActions(actions ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, brokertest.Timeout)
	defer cancel()
	must.Succeed(p.T, chromedp.Do(ctx, actions...))
}

func evaluate[T any](p page, expression string) T {
	p.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	must.Succeed(p.T, err)
	return result
}

// waitForText waits until the element at selector is visible and its text or value contains expected.
func (p page) waitForText(selector, expected string) {
	p.Helper()
	expression := fmt.Sprintf(`(e => e?.checkVisibility() ? e.value || e.textContent : "(not shown)")(document.querySelector(%q))`, selector)
	for deadline := time.Now().Add(brokertest.Timeout); ; time.Sleep(20 * time.Millisecond) {
		actual := evaluate[string](p, expression)
		if strings.Contains(actual, expected) {
			return
		}
		if time.Now().After(deadline) {
			p.Fatalf("%s shows %q, expected %q", selector, actual, expected)
		}
	}
}

// pressKeys types keys, and waits until the page has rendered the result.
func (p page) pressKeys(keys ...string) {
	p.Helper()
	p.runActions(chromedp.KeyEvent(strings.Join(keys, "")))
	evaluate[float64](p, `new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))`)
}

// tabTo presses Tab until the element has the focus.
func (p page) tabTo(selector string) {
	p.Helper()
	for range 40 {
		p.pressKeys("\t")
		if evaluate[bool](p, fmt.Sprintf("document.activeElement.matches(%q)", selector)) {
			return
		}
	}
	p.Fatalf("Tab does not reach %s", selector)
}

func (p page) click(selector string) {
	p.Helper()
	p.runActions(chromedp.Click(chromedp.CSS(selector)))
}

// clickMap clicks at the offset dx, dy in pixels from the map's center.
func (p page) clickMap(dx, dy float64) {
	p.Helper()
	center := evaluate[[2]float64](p, `(r => [r.x + r.width / 2, r.y + r.height / 2])(document.getElementById("map").getBoundingClientRect())`)
	p.runActions(chromedp.MouseClickXY(center[0]+dx, center[1]+dy))
}

// hasDrawnEvents reports whether the canvas above the base map has any non-transparent pixel.
func (p page) hasDrawnEvents() bool {
	return evaluate[bool](p, `(c => c.getContext("2d").getImageData(0, 0, c.width, c.height).data.some(Boolean))(document.getElementById("map"))`)
}

func (p page) typeFilter(filter string) {
	p.Helper()
	evaluate[bool](p, `(e => (e.focus(), e.select(), true))(document.getElementById("filter"))`)
	p.pressKeys(filter)
}

//go:build clients

package e2e

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// render returns the status page as Chromium holds it after a few polls.
func (l *instance) render() string {
	l.t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + l.t.TempDir(),
		"--enable-logging=stderr", "--virtual-time-budget=3500", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it.
	}
	ctx, cancel := context.WithTimeout(l.t.Context(), 2*patience)
	defer cancel()
	var log strings.Builder
	chromium := exec.CommandContext(ctx, "chromium", append(args, "http://"+l.admin+"/")...)
	chromium.Stderr = &log
	dom, err := chromium.Output()
	if err != nil {
		l.t.Fatalf("chromium: %v\n%s", err, &log)
	}
	for line := range strings.Lines(log.String()) {
		if strings.Contains(line, ":CONSOLE") {
			l.t.Errorf("the page reported: %s", line)
		}
	}
	return string(dom)
}

func TestRealClientChromiumShowsKeyNamesAsText(t *testing.T) {
	t.Parallel()
	const script, image, value = "<script>document.title='ran'</script>", "<img src=x onerror=alert(1)>", "a private value"
	s := newStack(t, "CREATE TABLE coupon (code VARBINARY(40) PRIMARY KEY, name VARCHAR(50) NOT NULL)")
	s.exec("INSERT INTO coupon VALUES (?, ?)", script, value)
	levee := s.serve(couponRule)
	c := levee.dial()
	c.want(command{"SET", "coupon:" + image, value}, ok)
	c.want(command{"SET", "coupon:\xff\u202e券", value}, ok)
	for _, code := range []string{script, image, "\xff\u202e券"} {
		// One read in 32 is sampled, so a thousand go unseen less than once in 10^13 runs.
		c.pipeline(slices.Repeat([]command{{"GET", "coupon:" + code}}, 1000)...)
	}
	c.want(command{"GET", "coupon:" + script}, bulk(value))

	dom := levee.render()
	asText := strings.NewReplacer("<", "&lt;", ">", "&gt;").Replace
	for _, want := range []string{
		"<title>Levee status</title>", ">Ready<", "<h2>coupon</h2>", "<dd>3K reads, ", "<dd>closed</dd>", `class="grid"`,
		"<code>coupon:" + asText(script) + "</code>",
		"<code>coupon:" + asText(image) + "</code>",
		`<code>coupon:\xff\u202e券</code>`,
	} {
		if !strings.Contains(dom, want) {
			t.Errorf("the page lacks %s", want)
		}
	}
	_, data := levee.get("/status.json")
	for _, unwanted := range []string{script, image, value, s.dsn, "NaN", "undefined"} {
		if strings.Contains(dom, unwanted) || strings.Contains(data, unwanted) {
			t.Errorf("the page or its data holds %s", unwanted)
		}
	}
	if t.Failed() {
		t.Log(dom)
	}
}

func TestRealClientChromiumShowsAPlainProxy(t *testing.T) {
	t.Parallel()
	dom := newStack(t).serve().render()
	if !strings.Contains(dom, ">Ready<") || !strings.Contains(dom, `<p id="no-rules">`) {
		t.Errorf("the page does not say that Levee is ready and has no rules:\n%s", dom)
	}
}

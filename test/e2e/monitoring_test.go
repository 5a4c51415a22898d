package e2e

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestDashboardAndAlertsNameOnlyExportedMetrics(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(shopRule + ", mode: shadow")
	levee.dial().want(getShop(1), null)
	for _, file := range []string{"../../deploy/grafana-dashboard.json", "../../deploy/alerts.yaml"} {
		text, err := os.ReadFile(file)
		check(t, err)
		names := regexp.MustCompile(`levee_\w+`).FindAllString(string(text), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range names {
			series := regexp.MustCompile(`(?m)^` + name + `[{ ]`)
			eventually(t, name+", which "+file+" names, is exported", func() bool {
				_, exported := levee.get("/metrics")
				return series.MatchString(exported)
			})
		}
	}
}

func TestStatusPageIsReadOnlyAndRunsUnderAPolicy(t *testing.T) {
	t.Parallel()
	levee := newStack(t).serve()
	for _, path := range []string{"/", "/status.json", "/page/status.js"} {
		for method, want := range map[string]int{http.MethodGet: http.StatusOK, http.MethodPost: http.StatusMethodNotAllowed} {
			request, err := http.NewRequestWithContext(t.Context(), method, "http://"+levee.admin+path, nil)
			check(t, err)
			response, err := (&http.Client{Timeout: patience}).Do(request)
			check(t, err)
			check(t, response.Body.Close())
			policy := response.Header.Get("Content-Security-Policy")
			if response.StatusCode != want || !strings.HasPrefix(policy, "default-src 'none';") {
				t.Errorf("%s %s: got %d with policy %q, want %d and no source by default", method, path, response.StatusCode, policy, want)
			}
		}
	}
}

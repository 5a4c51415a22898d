package main

import "testing"

func TestReportIsReadByColumnName(t *testing.T) {
	got, err := parseReport(`"test","rps","avg_latency_ms","min_latency_ms","p50_latency_ms","p95_latency_ms","p99_latency_ms","max_latency_ms"
"GET k","1234.50","0.3","0.1","0.2","0.4","0.5","0.6"
`)
	if want := (sample{perSecond: 1234.5, p99Millis: 0.5}); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestIncompleteReportIsAnError(t *testing.T) {
	for _, report := range []string{"", `"GET k","1234.50"`, "test,rps\nGET k,1", "rps,p99_latency_ms\n1,fast"} {
		if got, err := parseReport(report); err == nil {
			t.Errorf("%q was read as %v", report, got)
		}
	}
}

package mysql

import (
	"strings"
	"testing"

	"levee/backend/checks"
)

func TestPreflightRefusesOldVersions(t *testing.T) {
	for version, want := range map[string]checks.Level{
		"5.7.44-log": checks.Failure, "8.0.22": checks.Failure, "8.0.26": checks.Warning, "8.0.32-24": checks.Warning, "8.0.33": checks.Pass, "8.0.36-0ubuntu0.22.04.1": checks.Pass,
		"8.4.2": checks.Pass, "9.6.0": checks.Pass, "10.5.29-MariaDB": checks.Failure, "10.6.22-MariaDB-log": checks.Warning, "10.11.6-MariaDB-0+deb12u1": checks.Pass, "11.8.2-MariaDB": checks.Pass,
	} {
		var r checks.Report
		testVersion(&r, version)
		got := append(r, checks.Finding{})[0]
		if got.Level != want || (want != checks.Pass && !strings.Contains(got.Fix, "8.0.33") && !strings.Contains(got.Fix, "10.11")) {
			t.Errorf("%s: got %+v, want level %d", version, got, want)
		}
	}
}

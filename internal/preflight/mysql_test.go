package preflight

import (
	"strings"
	"testing"
)

func TestMySQLVersions(t *testing.T) {
	for version, want := range map[string]Level{
		"5.7.44-log": Failure, "8.0.22": Failure, "8.0.26": Warning, "8.0.32-24": Warning, "8.0.33": Pass, "8.0.36-0ubuntu0.22.04.1": Pass,
		"8.4.2": Pass, "9.6.0": Pass, "10.5.29-MariaDB": Failure, "10.6.22-MariaDB-log": Warning, "10.11.6-MariaDB-0+deb12u1": Pass, "11.8.2-MariaDB": Pass,
	} {
		var r Report
		r.testMySQLVersion(version)
		got := append(r, Finding{})[0]
		if got.Level != want || (want != Pass && !strings.Contains(got.Fix, "8.0.33") && !strings.Contains(got.Fix, "10.11")) {
			t.Errorf("%s: got %+v, want level %d", version, got, want)
		}
	}
}

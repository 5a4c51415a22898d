package adopt

import (
	"testing"
	"time"
)

func TestADurationIsSpeltInItsLargestUnits(t *testing.T) {
	for minutes, want := range map[int]string{480: "8h", 330: "5h30m", 30: "30m", 2880: "2d"} {
		if got := spellDuration(time.Duration(minutes) * time.Minute); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

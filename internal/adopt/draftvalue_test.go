package adopt

import (
	"testing"
	"time"
)

func TestAShiftIsSpeltInHoursAndMinutes(t *testing.T) {
	for minutes, want := range map[int]string{-480: "8h", 330: "5h30m", -30: "30m"} {
		if got := spellShift(time.Duration(minutes) * time.Minute); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

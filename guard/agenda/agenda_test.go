package agenda

import (
	"testing"
	"time"
)

func TestAgendaKeepsTwoKeysThatCollideAndEvictsTheOneDueFirst(t *testing.T) {
	a, now := New(2), time.Now()
	a.Set([]byte("soon"), time.Minute)
	a.Set([]byte("late"), time.Hour)
	if !a.Pending([]byte("soon"), now) || !a.Pending([]byte("late"), now) {
		t.Fatal("one of two keys was evicted")
	}
	a.Set([]byte("third"), time.Hour)
	if a.Pending([]byte("soon"), now) || !a.Pending([]byte("late"), now) || !a.Pending([]byte("third"), now) {
		t.Error("the third key did not take the place of the one due first")
	}
}

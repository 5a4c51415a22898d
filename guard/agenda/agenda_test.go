package agenda

import (
	"testing"
	"time"
)

func TestAgendaKeepsTwoKeysThatCollideAndEvictsTheOneDueFirst(t *testing.T) {
	a := New(2)
	a.Set([]byte("soon"), time.Minute)
	a.Set([]byte("late"), time.Hour)
	if !a.Pending([]byte("soon")) || !a.Pending([]byte("late")) {
		t.Fatal("one of two keys was evicted")
	}
	a.Set([]byte("third"), time.Hour)
	if a.Pending([]byte("soon")) || !a.Pending([]byte("late")) || !a.Pending([]byte("third")) {
		t.Error("the third key did not take the place of the one due first")
	}
}

package guard

import (
	"testing"
	"time"
)

func TestAgendaKeepsTwoKeysThatCollideAndEvictsTheOneDueFirst(t *testing.T) {
	a := newAgenda(2)
	a.set([]byte("soon"), time.Minute)
	a.set([]byte("late"), time.Hour)
	if !a.pending([]byte("soon")) || !a.pending([]byte("late")) {
		t.Fatal("one of two keys was evicted")
	}
	a.set([]byte("third"), time.Hour)
	if a.pending([]byte("soon")) || !a.pending([]byte("late")) || !a.pending([]byte("third")) {
		t.Error("the third key did not take the place of the one due first")
	}
}

package resp

import (
	"fmt"
	"testing"

	"levee/wire"
)

func TestPeekKeysStopsWhenFullAndLeavesThePipeline(t *testing.T) {
	in := &input{}
	commands := [][]string{{"GET", "a"}, {"PING"}, {"MGET", "b", "c", "d", "e", "f"}, {"GET", "g"}, {"GET", "h"}}
	for _, words := range commands {
		in.buf = wire.AppendCommand(in.buf, words...)
	}
	in.scan()
	if keys := fmt.Sprintf("%s", in.peekKeys(make([][]byte, 0, 3))); keys != "[a b g]" {
		t.Errorf("the keys are %s", keys)
	}
	taken := 0
	for range in.takePipeline(func() bool { return true }) {
		taken++
	}
	if taken != len(commands) {
		t.Errorf("%d commands are left, want %d", taken, len(commands))
	}
}

package handler

import (
	"fmt"
	"slices"

	"levee/guard"
	"levee/wire/command"
)

// checkFields refuses a write to a field that no load would bring back.
func checkFields(c *Call, rule *guard.Rule) error {
	if field := rule.Keys.UnknownField(writtenFields(c.Spec.Name, c.Args)); field != nil {
		return fmt.Errorf("rule %s has no field %.64q, so this write would be lost; keep that under another key, or add it to the rule's columns", rule.Name(), field)
	}
	return nil
}

// writtenFields returns the fields to which a command gives a value.
func writtenFields(name string, args [][]byte) (fields [][]byte) {
	var pairs [][]byte
	switch name {
	case "hset", "hmset", "hsetnx", "hincrby", "hincrbyfloat":
		pairs = args[2:]
	case "hsetex":
		if i := slices.IndexFunc(args[2:], func(arg []byte) bool { return command.Is(arg, "fields") }); i >= 0 {
			pairs = args[min(2+i+2, len(args)):]
		}
	}
	for pair := range slices.Chunk(pairs, 2) {
		fields = append(fields, pair[0])
	}
	return fields
}

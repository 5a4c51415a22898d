package bf

import (
	"crypto/sha1"
	"embed"
	"fmt"
	"strings"
	"sync"
)

//go:embed lua
var lua embed.FS

// A Script is one operation on a filter.
type Script struct {
	Source, SHA string
	ReadOnly    bool
}

type scriptSet struct {
	exists, add, reserve, info, dump, load, witness *Script
}

var scripts = sync.OnceValue(func() scriptSet {
	const reads, writes = true, false
	return scriptSet{
		exists:  newScript(reads, "exists"),
		add:     newScript(writes, "change", "add"),
		reserve: newScript(writes, "change", "reserve"),
		info:    newScript(reads, "change", "info"),
		dump:    newScript(reads, "dump"),
		load:    newScript(writes, "change", "load"),
		witness: newScript(writes, "change", "witness"),
	}
})

// newScript joins the named files to filter.lua. It leaves out their comments,
// because a script's source is sent with every call inside a transaction.
func newScript(readOnly bool, names ...string) *Script {
	var source strings.Builder
	for _, name := range append([]string{"filter"}, names...) {
		text, err := lua.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--") {
				source.WriteString(line + "\n")
			}
		}
	}
	return &Script{source.String(), fmt.Sprintf("%x", sha1.Sum([]byte(source.String()))), readOnly}
}

// Witness returns the script and arguments that test items against a filter,
// and say which filter that is. It creates one that is missing.
func Witness(o Options, items [][]byte) (*Script, [][]byte) {
	o.Capacity = min(o.Capacity, maxCapacity)
	return scripts().witness, [][]byte{o.header(), hashes(items)}
}

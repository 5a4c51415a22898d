package bf

import (
	"embed"
	"sync"

	"levee/wire"
)

//go:embed lua
var lua embed.FS

// A Script is one operation on a filter.
type Script struct {
	wire.Script
	ReadOnly bool
}

type scriptSet struct {
	exists, add, reserve, info, dump, load, test *Script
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
		test:    newScript(writes, "change", "test"),
	}
})

// newScript joins the named files to filter.lua.
func newScript(readOnly bool, names ...string) *Script {
	return &Script{wire.NewScript(lua, append([]string{"filter"}, names...)...), readOnly}
}

// TestFilter returns the script and arguments that test items against a filter,
// and say which filter that is. It creates one that is missing.
func TestFilter(o Options, items [][]byte) (*Script, [][]byte) {
	o.Capacity = min(o.Capacity, maxCapacity)
	return scripts().test, [][]byte{o.header(), hashes(items)}
}

package command

import (
	"errors"
	"slices"
	"strings"

	"levee/wire"
)

// maxName is longer than any command's name.
const maxName = 64

// The fields of an entry in Redis's reply to COMMAND.
const (
	fieldName        = 0
	fieldArity       = 1
	fieldFlags       = 2
	fieldFirstKey    = 3
	fieldLastKey     = 4
	fieldKeyStep     = 5
	fieldCategories  = 6
	fieldKeySpecs    = 8
	fieldSubcommands = 9
)

// A Table holds the commands of one Redis server.
type Table struct {
	specs   map[string]*Spec
	unknown *Spec
	get     *Spec // most of the traffic
}

// ParseTable reads Redis's reply to COMMAND. native says whether it has BF.* itself.
func ParseTable(reply wire.Frame, native bool) (*Table, error) {
	t := &Table{specs: map[string]*Spec{}, unknown: &Spec{
		Place: Pinned, Writes: true, Global: true,
		keys: []keySpec{{first: 1, last: -1, step: 1, changed: true}},
	}}
	for _, entry := range reply.All() {
		t.add(entry)
	}
	t.get = t.specs["get"]
	if t.get == nil {
		return nil, errors.New("the reply to COMMAND does not list GET")
	}
	for _, name := range []string{"sort", "georadius", "georadiusbymember", "hgetex"} {
		if spec := t.specs[name]; spec != nil {
			spec.asRead = &Spec{Name: name, Global: spec.Global, ReadsCollection: true, arity: spec.arity, keys: []keySpec{{first: 1, step: 1}}}
		}
	}
	// These matter to Levee even where the server does not list them.
	const aboutConnection = "post host: quit hello reset client|setname client|getname client|setinfo client|reply client|maint_notifications"
	for name := range strings.FieldsSeq(aboutConnection + " " + controlCommands) {
		known, _ := knownTraits(name)
		t.put(&Spec{Name: name, Role: known.role, Place: known.place})
	}
	// A client may try these, and fall back if Redis says that it lacks them. Any other
	// unknown command gets Levee's own refusal on the key of a rule that takes over writes.
	for _, name := range []string{"delex", "delifeq"} {
		if t.specs[name] == nil {
			t.put(&Spec{Name: name, Writes: true, keys: []keySpec{{first: 1, step: 1, changed: true}}})
		}
	}
	for name, writes := range map[string]bool{
		"bf.reserve": true, "bf.add": true, "bf.madd": true, "bf.insert": true, "bf.loadchunk": true,
		"bf.exists": false, "bf.mexists": false, "bf.card": false, "bf.info": false, "bf.scandump": false,
	} {
		t.put(&Spec{
			Name: name, Role: Filter, Writes: writes, Native: native,
			keys: []keySpec{{first: 1, step: 1, changed: writes}},
		})
	}
	return t, nil
}

// Lookup returns the Spec of a request.
func (t *Table) Lookup(args [][]byte) *Spec {
	if string(args[0]) == "GET" || string(args[0]) == "get" {
		return t.get
	}
	spec := lookup(t.specs, args[0])
	if spec == nil {
		return t.unknown
	}
	if spec.asRead != nil && !hasWriteOption(spec.Name, args) {
		return spec.asRead
	}
	if spec.subcommands != nil && len(args) > 1 {
		if subcommand := lookup(spec.subcommands, args[1]); subcommand != nil {
			return subcommand
		}
	}
	return spec
}

// hasWriteOption reports whether a request has the option for which Redis flags its command as a write.
func hasWriteOption(name string, args [][]byte) bool {
	if name == "hgetex" {
		return len(args) < 3 || !Is(args[2], "FIELDS")
	}
	return slices.ContainsFunc(args[min(2, len(args)):], func(arg []byte) bool { return Is(arg, "STORE") || Is(arg, "STOREDIST") })
}

func lookup(specs map[string]*Spec, name []byte) *Spec {
	if len(name) > maxName {
		return nil
	}
	var lower [maxName]byte
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		lower[i] = c
	}
	return specs[string(lower[:len(name)])]
}

func (t *Table) add(entry wire.Frame) {
	fields := entry.Elements()
	if len(fields) <= fieldKeyStep {
		return
	}
	flags := words(fields[fieldFlags])
	spec := &Spec{
		Name:   strings.ToLower(string(fields[fieldName].Text())),
		arity:  fields[fieldArity].Int(),
		Blocks: slices.Contains(flags, "blocking"),
		Writes: slices.Contains(flags, "write"),
	}
	script, scriptWrites := isScript(spec.Name)
	spec.RunsScript, spec.Writes = script, spec.Writes || scriptWrites
	spec.ReadsCollection = slices.Contains(flags, "readonly") && len(fields) > fieldCategories &&
		slices.ContainsFunc(words(fields[fieldCategories]), func(category string) bool {
			return slices.Contains([]string{"@hash", "@list", "@set", "@sortedset", "@geo"}, category)
		})
	spec.ChangesAnyKey = slices.Contains([]string{"flushall", "flushdb", "swapdb"}, spec.Name)
	spec.keys = parseKeySpecs(spec, fields)
	spec.Global = script || spec.Name == "sort" || spec.Name == "sort_ro"

	container, _, _ := strings.Cut(spec.Name, "|")
	switch known, ok := knownTraits(spec.Name); {
	case ok:
		spec.Role, spec.Place, spec.Read = known.role, known.place, Readings()[spec.Name]
		spec.Blocks = spec.Blocks || spec.Role == Wait
	case slices.Contains(flags, "module"):
		spec.Place, spec.Global = Pinned, true
	case spec.Blocks:
		spec.Place = Borrowed
	case len(spec.keys) == 0 && !script:
		spec.Place = containerPlace(container)
	}
	if len(spec.keys) == 0 && spec.Role != Multi && spec.Name != "ping" && spec.Name != "echo" {
		spec.Global = true
	}
	t.put(spec)
	if len(fields) > fieldSubcommands {
		for _, subcommand := range fields[fieldSubcommands].All() {
			t.add(subcommand)
		}
	}
}

func (t *Table) put(spec *Spec) {
	name, subcommand, nested := strings.Cut(spec.Name, "|")
	if !nested {
		t.specs[name] = spec
		return
	}
	if container := t.specs[name]; container != nil {
		if container.subcommands == nil {
			container.subcommands = map[string]*Spec{}
		}
		container.subcommands[subcommand] = spec
	}
}

func words(list wire.Frame) []string {
	var all []string
	for _, word := range list.All() {
		all = append(all, string(word.Text()))
	}
	return all
}

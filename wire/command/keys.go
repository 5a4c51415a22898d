package command

import (
	"bytes"
	"iter"
	"slices"
	"strings"
	"time"

	"levee/wire"
)

// A keySpec locates a run of keys among a command's arguments.
type keySpec struct {
	// first is the index of the run. With a keyword, the run follows that
	// word, and first is where the search begins; if negative, it goes backwards.
	first   int
	keyword string

	// last is counted from the run's start or, if negative, from the end of the
	// arguments. With a share, only that fraction of the rest are keys.
	last, share int
	step        int
	// A counted run has its length at countAt, and starts at keysAt.
	counted         bool
	countAt, keysAt int

	changed bool
}

func parseKeySpecs(spec *Spec, fields []wire.Frame) []keySpec {
	if script, _ := isScript(spec.Name); script {
		return []keySpec{{first: 2, counted: true, keysAt: 1, step: 1, changed: spec.Writes}}
	}
	if spec.Name == "sort_ro" {
		return []keySpec{{first: 1, step: 1}}
	}
	if spec.Name == "sort" {
		return []keySpec{{first: 1, step: 1}, {first: -2, keyword: "STORE", step: 1, changed: true}}
	}
	if len(fields) <= fieldKeySpecs {
		first, last, step := fields[fieldFirstKey].Int(), fields[fieldLastKey].Int(), fields[fieldKeyStep].Int()
		if first <= 0 {
			return nil
		}
		if last > 0 {
			last -= first
		}
		return []keySpec{{first: first, last: last, step: max(step, 1), changed: spec.Writes}}
	}
	var specs []keySpec
	for _, entry := range fields[fieldKeySpecs].All() {
		begin, find := entry.Field("begin_search").Field("spec"), entry.Field("find_keys").Field("spec")
		k := keySpec{
			first:   begin.Field("index").Int() + begin.Field("startfrom").Int(),
			keyword: string(begin.Field("keyword").Text()),
			last:    find.Field("lastkey").Int(),
			share:   find.Field("limit").Int(),
			step:    max(find.Field("keystep").Int(), 1),
			counted: find.Field("keynumidx") != nil,
			countAt: find.Field("keynumidx").Int(),
			keysAt:  find.Field("firstkey").Int(),
			changed: spec.Writes && !slices.Contains(words(entry.Field("flags")), "RO"),
		}
		if k.first != 0 {
			specs = append(specs, k)
		}
	}
	return specs
}

// span returns the indexes of the run's first and last keys.
func (k *keySpec) span(args [][]byte) (first, last int) {
	first = k.start(args)
	switch {
	case k.counted:
		if first+k.countAt >= len(args) {
			return 0, -1
		}
		count, _ := wire.ParseInt(args[first+k.countAt])
		first += k.keysAt
		last = first + (int(max(0, min(count, int64(len(args)))))-1)*k.step
	case k.last >= 0:
		last = first + k.last
	case k.share > 1:
		last = first + (len(args)-first)/k.share + k.last
	default:
		last = len(args) + k.last
	}
	return first, min(last, len(args)-1)
}

func (k *keySpec) start(args [][]byte) int {
	if k.keyword == "" {
		return k.first
	}
	i, step := k.first, 1
	if i < 0 {
		i, step = len(args)+i, -1
	}
	for ; 0 < i && i < len(args); i += step {
		if Is(args[i], k.keyword) {
			return i + 1
		}
	}
	return len(args)
}

// HasKeys reports whether the command is known, and can name keys.
func (s *Spec) HasKeys() bool { return s.Name != "" && len(s.keys) > 0 }

// Keys yields the index of each argument that is a key.
func (s *Spec) Keys(args [][]byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := range s.keys {
			k := &s.keys[n]
			for i, last := k.span(args); i <= last; i += k.step {
				if !yield(i) {
					return
				}
			}
		}
	}
}

// A WrittenKey is a key that a command may write.
type WrittenKey struct {
	DB  int
	Key []byte
	// Stores is set if the command surely gives the key a new value, and Deletes
	// if it surely deletes it. Any other may do either, or nothing.
	Stores, Deletes bool
	// Edits is set if the command makes the new value from the old, as INCR does.
	// Script is set if the effect is unknown, because the command is a script or Levee does not know it.
	Edits, Script bool
}

// Changes calls visit for each key whose value a request may change, when it
// runs in database db. FLUSHALL, FLUSHDB and SWAPDB name none.
func (s *Spec) Changes(args [][]byte, db int, visit func(WrittenKey)) {
	if !s.Writes || keepsValue(s.Name, args) {
		return
	}
	switch {
	case s.Name == "move" && len(args) == 3:
		visit(WrittenKey{DB: parseDB(args[2], db), Key: args[1]})
	case s.Name == "copy":
		for i := 3; i+1 < len(args); i++ {
			if Is(args[i], "DB") {
				db = parseDB(args[i+1], db)
			}
		}
	}
	stores := s.Name == "setex" || s.Name == "psetex" || s.Name == "mset" || (s.Name == "set" && IsPlainSet(args))
	deletes := s.Name == "del" || s.Name == "unlink" || s.Name == "getdel"
	script, _ := isScript(s.Name)
	script = script || s.Name == ""
	edits := !script && !s.replacesOrRemoves()
	for n := range s.keys {
		k := &s.keys[n]
		for i, last := k.span(args); k.changed && i <= last; i += k.step {
			visit(WrittenKey{DB: db, Key: args[i], Stores: stores, Deletes: deletes, Edits: edits, Script: script})
		}
	}
}

// replacesOrRemoves reports whether a command that writes treats each value as a whole.
func (s *Spec) replacesOrRemoves() bool {
	switch s.Name {
	case "set", "setnx", "setex", "psetex", "getset", "mset", "msetnx", "msetex",
		"rename", "renamenx", "move", "copy", "restore", "restore-asking", "migrate", "sort", "bitop":
		return true
	}
	return s.OnlyRemoves() || strings.HasSuffix(s.Name, "store")
}

// OnlyRemoves reports whether the command can change a key only by deleting it.
func (s *Spec) OnlyRemoves() bool {
	return slices.Contains([]string{"del", "unlink", "delex", "delifeq", "getdel", "getex", "expire", "pexpire", "expireat", "pexpireat"}, s.Name)
}

// Peeks reports whether a request may show something of its keys' values, and yet does
// not read through. A delete with a condition shows whether the value met it.
func (s *Spec) Peeks(args [][]byte) bool {
	switch s.Name {
	case "getdel", "delifeq":
		return true
	case "delex":
		return len(args) > 2
	}
	return s.Read == nil && s.Role != Watch && !s.OnlyRemoves()
}

// PatternPrefixes returns, for each pattern by which a SORT reads keys that it does not name,
// the text that those keys start with.
func (s *Spec) PatternPrefixes(args [][]byte) (prefixes [][]byte) {
	if s.Name != "sort" && s.Name != "sort_ro" {
		return nil
	}
	for i := 2; i+1 < len(args); i++ {
		if prefix, _, isPattern := bytes.Cut(args[i+1], []byte("*")); isPattern && (Is(args[i], "BY") || Is(args[i], "GET")) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// IsPlainSet reports whether a SET has no option but an expiry.
func IsPlainSet(args [][]byte) bool {
	return len(args) == 3 || (len(args) == 4 && Is(args[3], "KEEPTTL")) || (len(args) == 5 && IsExpiry(args[3], args[4]))
}

// IsExpiry reports whether two arguments are a valid expiry of SET or GETEX.
func IsExpiry(option, amount []byte) bool {
	return (Is(option, "EX") || Is(option, "PX") || Is(option, "EXAT") || Is(option, "PXAT")) && isAfter(amount, 0)
}

func parseDB(text []byte, otherwise int) int {
	if db, ok := wire.ParseInt(text); ok {
		return int(db)
	}
	return otherwise
}

// keepsValue reports whether a command only moves a key's expiry, to a time
// that is still to come. An expiry in the past is a delete.
func keepsValue(name string, args [][]byte) bool {
	switch name {
	case "persist":
		return true
	case "expire", "pexpire":
		return len(args) > 2 && isAfter(args[2], 0)
	case "expireat":
		return len(args) > 2 && isAfter(args[2], soon().Unix())
	case "pexpireat":
		return len(args) > 2 && isAfter(args[2], soon().UnixMilli())
	case "getex":
		switch {
		case len(args) == 4 && Is(args[2], "EXAT"):
			return isAfter(args[3], soon().Unix())
		case len(args) == 4 && Is(args[2], "PXAT"):
			return isAfter(args[3], soon().UnixMilli())
		}
		return true
	}
	return false
}

// soon returns the time now plus a margin, in case Redis's clock is ahead of this host's.
func soon() time.Time { return time.Now().Add(2 * time.Second) }

func isAfter(text []byte, limit int64) bool {
	n, ok := wire.ParseInt(text)
	return ok && n > limit
}

// Is reports whether arg is word, in any case.
func Is(arg []byte, word string) bool {
	return len(arg) == len(word) && bytes.EqualFold(arg, []byte(word))
}

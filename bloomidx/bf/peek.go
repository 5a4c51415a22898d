package bf

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"levee/wire"
)

// A test of a few items needs no script. One BITFIELD_RO, called a peek, reads the filter's header
// together with the items' bits, at the positions that the last seen header gives. If the header has
// changed since, the bits mean nothing, and the script runs after all.

// maxPeeked is the most bits that one peek reads.
const maxPeeked = 1536

// A layout is the part of a header that says where the bits are.
type layout struct{ hashes, expansion, layers, capacity int }

// bitsPerItem counts those of all layers.
func (l layout) bitsPerItem() int { return l.layers*l.hashes + l.layers*(l.layers-1)/2 }

// Layouts is a cache of fixed size that has the last seen layout of each filter. Use NewLayouts to make
// one.
type Layouts struct {
	seed  maphash.Seed
	byKey [4096]atomic.Pointer[layout]
	// latest is the guess for a filter whose own layout is not cached.
	latest atomic.Pointer[layout]
}

// NewLayouts returns Layouts that know of no filter.
func NewLayouts() *Layouts {
	ls := &Layouts{seed: maphash.MakeSeed()}
	ls.latest.Store(&layout{})
	return ls
}

func (ls *Layouts) slot(key []byte) *atomic.Pointer[layout] {
	return &ls.byKey[maphash.Bytes(ls.seed, key)%uint64(len(ls.byKey))]
}

// CanPeek reports whether r only tests items.
func (r *Request) CanPeek() bool { return r.script == scripts().exists && r.Items != nil }

// Peek returns a command to send in the place of the script, or nil if that is not worth it.
// Its reply goes to ReadPeek.
func (r *Request) Peek(ls *Layouts) []byte {
	const relearnEvery = 64
	guess := ls.slot(r.key).Load()
	isKnown := guess != nil
	if !isKnown {
		guess = ls.latest.Load()
	}
	bits := len(r.Items) * guess.bitsPerItem()
	if bits > maxPeeked {
		if isKnown && rand.IntN(relearnEvery) > 0 {
			return nil
		}
		guess, bits = &layout{}, 0
	}
	r.guess = guess
	command := redcon.AppendArray(make([]byte, 0, 160+len(r.key)+40*bits), 2+3*(headerFields+bits))
	command = append(redcon.AppendBulk(append(command, "$11\r\nBITFIELD_RO\r\n"...), r.key), readHeader...)
	for hashed := r.args[0]; len(hashed) > 0; hashed = hashed[hashesPerItem*hashSize:] {
		command = guess.appendReads(command, hashed)
	}
	return command
}

// readHeader asks for the magic and the version; for hashes, expansion and layers; and for the capacity.
const (
	readHeader   = get + "$3\r\ni64\r\n$1\r\n0\r\n" + get + "$3\r\nu48\r\n$2\r\n64\r\n" + get + "$3\r\nu32\r\n$3\r\n112\r\n"
	headerFields = 3
	get          = "$3\r\nGET\r\n"
)

// appendReads asks for an item's bits. It follows add_layer and has in filter.lua.
func (l layout) appendReads(command, hashed []byte) []byte {
	hash := func(n int) uint64 {
		var word [8]byte
		copy(word[8-hashSize:], hashed[n*hashSize:])
		return binary.BigEndian.Uint64(word[:])
	}
	first, capacity := uint64(headerSize*8), l.capacity
	for layer := range l.layers {
		bits := layerBits(capacity, l.hashes+layer)
		x, y, z := hash(0), hash(1), hash(2)
		for range l.hashes + layer {
			var digits [20]byte
			x %= bits
			command = redcon.AppendBulk(append(command, get+"$2\r\nu1\r\n"...), strconv.AppendUint(digits[:0], first+x, 10))
			x, y = x+y%bits, y%bits+z
		}
		first, capacity = first+bits, capacity*l.expansion
	}
	return command
}

func layerBits(capacity, hashes int) uint64 { return uint64(capacity*hashes*3/16+8) * 8 }

// fits reports whether a filter can have the layout.
func (l layout) fits() bool {
	const maxBits, maxHashes = 1 << 32, 2048
	size, capacity := uint64(headerSize*8), l.capacity
	for layer := 0; layer < l.layers && size <= maxBits && l.hashes+layer <= maxHashes; layer++ {
		size, capacity = size+layerBits(capacity, l.hashes+layer), capacity*l.expansion
	}
	return l.layers > 0 && l.hashes > 0 && l.hashes+l.layers-1 <= maxHashes && size <= maxBits
}

// HasPeeked reports whether Redis was sent the command of Peek.
func (r *Request) HasPeeked() bool { return r.guess != nil }

// headerIn returns the layout that the reply to a peek shows, which is zero for a missing key.
// It reports false for a reply that only the script can explain.
func headerIn(reply wire.Frame) (layout, bool) {
	fields := make([]int64, 0, headerFields)
	for _, element := range reply.All() {
		n, _ := wire.ParseInt(element.Text())
		if fields = append(fields, n); len(fields) == headerFields {
			break
		}
	}
	if len(fields) < headerFields {
		return layout{}, false
	}
	start, shape := uint64(fields[0]), int(fields[1])
	if start == 0 {
		return layout{}, true
	}
	found := layout{hashes: shape >> 32, expansion: shape >> 16 & 0xffff, layers: shape & 0xffff, capacity: int(fields[2])}
	return found, start == binary.BigEndian.Uint64([]byte(magic+string(rune(version)))) && found.fits()
}

// IsAnsweredBy reports whether r was sent as a peek, and ReadPeek will have an answer in reply.
func (r *Request) IsAnsweredBy(reply wire.Frame) bool {
	if !r.HasPeeked() {
		return false
	}
	found, ok := headerIn(reply)
	return ok && (found == layout{} || found == *r.guess)
}

// ReadPeek returns the reply that the script would have given, or nil if that has to run.
func (r *Request) ReadPeek(reply wire.Frame, ls *Layouts) wire.Frame {
	found, ok := headerIn(reply)
	switch {
	case !ok:
		return nil
	case found == layout{}: // a missing key has no layers, and so no item
	case found != *r.guess:
		learnt := found
		ls.slot(r.key).Store(&learnt)
		ls.latest.Store(&learnt)
		return nil
	case ls.slot(r.key).Load() == nil:
		ls.slot(r.key).Store(r.guess)
	}
	// Each bit is a reply of its own, of the same size, and they end the array.
	const unset = ":0\r\n"
	bits := reply[len(reply)-len(r.Items)*r.guess.bitsPerItem()*len(unset):]
	answers := redcon.AppendArray(make([]byte, 0, 8+4*len(r.Items)), len(r.Items))
	for range r.Items {
		has := false
		for layer := range found.layers {
			size := (found.hashes + layer) * len(unset)
			has, bits = has || !bytes.Contains(bits[:size], []byte(unset)), bits[size:]
		}
		answers = appendBool(answers, has, false)
	}
	return answers
}

package local

import (
	"hash/maphash"
	"runtime"
	"sync/atomic"
)

// The start of a copy is fetched, a line at a time. The processor foresees the rest by itself.
const cacheLine, maxPrefetched = 64, 512

// A Prefetch brings the copies that a pipeline is about to read into the processor's cache.
// It waits for many at once, where the reads would wait for each in turn.
type Prefetch struct {
	slots [16]*atomic.Pointer[entry]
	n     int
}

// Add includes the copy of key, if there is one.
func (p *Prefetch) Add(c *Copies, key []byte) {
	if p.n == len(p.slots) {
		p.Run()
	}
	p.slots[p.n] = c.shortcuts.slot(maphash.Bytes(c.seed, key))
	p.n++
}

// Run fetches what has been added. Each loop follows one pointer, so that its loads can overlap.
func (p *Prefetch) Run() {
	var entries [len(p.slots)]*entry
	var copies [len(p.slots)][]byte
	for i, slot := range p.slots[:p.n] {
		entries[i] = slot.Load()
	}
	for i, e := range entries[:p.n] {
		if e != nil {
			copies[i] = e.data
		}
	}
	var sum byte
	for _, data := range copies[:p.n] {
		for at := 0; at < min(len(data), maxPrefetched); at += cacheLine {
			sum += data[at]
		}
	}
	runtime.KeepAlive(sum)
	p.n = 0
}

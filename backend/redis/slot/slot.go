// Package slot computes Redis Cluster's hash slots, and names keys that share
// one with a given key.
package slot

import (
	"bytes"
	"strconv"
	"strings"
	"sync"
)

// Count is the number of slots in a cluster.
const Count = 16384

// Of returns the slot of key: that of its hash tag, if it has one.
func Of[T string | []byte](key T) int {
	key = hashed(key)
	table, crc := crcTable(), uint16(0)
	for i := range len(key) {
		crc = crc<<8 ^ table[byte(crc>>8)^key[i]]
	}
	return int(crc % Count)
}

// crcTable is that of CRC-16/XMODEM.
var crcTable = sync.OnceValue(func() *[256]uint16 {
	var table [256]uint16
	for i := range uint16(len(table)) {
		x := i ^ i>>4
		table[i] = x<<12 ^ x<<5 ^ x
	}
	return &table
})

// hashed returns the text in key's first pair of braces, or all of key if
// there is none.
func hashed[T string | []byte](key T) T {
	start := 0
	for i := range len(key) {
		switch {
		case key[i] == '{' && start == 0:
			start = i + 1
		case key[i] == '}' && start == i && start > 0:
			return key
		case key[i] == '}' && start > 0:
			return key[start:i]
		}
	}
	return key
}

// Tag returns a short hash tag, without braces, that maps to slot.
func Tag(slot int) string {
	return strings.TrimRight(tags()[slot*tagSize:][:tagSize], " ")
}

// tagSize is the length of the longest tag.
const tagSize = 4

// tags holds, for each slot, the smallest base-36 number that hashes to it, padded with
// spaces. As one string they fit the processor's cache.
var tags = sync.OnceValue(func() string {
	all := bytes.Repeat([]byte{' '}, Count*tagSize)
	for n, missing := int64(0), Count; missing > 0; n++ {
		tag := strconv.FormatInt(n, 36)
		if place := all[Of(tag)*tagSize:][:tagSize]; place[0] == ' ' {
			copy(place, tag)
			missing--
		}
	}
	return string(all)
})

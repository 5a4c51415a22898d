package cache

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"levee/backend"
	"levee/wire"
)

// readEntries makes an entry without an origin the one write of a writer of its own.
func readEntries(stream wire.Frame) []backend.Entry { return readStream(stream, 1) }

// readLetters gives a letter without an origin one that is not backend.Letter.Tracked.
func readLetters(stream wire.Frame) []backend.Entry { return readStream(stream, 0) }

// readStream takes messages as XRANGE returns them.
func readStream(stream wire.Frame, defaultNumber uint64) (entries []backend.Entry) {
	for _, message := range stream.All() {
		e := readMessage(message)
		if e.Origin == (backend.Origin{}) {
			sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s %s", e.ID, len(e.Key), e.Key, e.Value))
			e.Origin = backend.Origin{Writer: fmt.Sprintf("%x", sum[:16]), Number: defaultNumber}
		}
		entries = append(entries, e)
	}
	return entries
}

func readMessage(message wire.Frame) backend.Entry {
	parts := message.Elements()
	id, pairs := string(parts[0].Text()), parts[1].Elements()
	fields := map[string]string{}
	for i := 0; i+1 < len(pairs); i += 2 {
		fields[string(pairs[i].Text())] = string(pairs[i+1].Text())
	}
	return backend.Entry{
		ID: id, Version: fields["v"], Key: fields["key"], Value: fields["value"], Reason: fields["reason"],
		Origin: readOrigin(fields["origin"]), Retries: readOrigin(fields["retries"]), Order: readOrder(id, fields["order"]),
	}
}

// readOrder falls back on the millisecond in the entry's ID.
func readOrder(id, field string) backend.Order {
	if n, err := strconv.ParseInt(field, 10, 64); err == nil {
		return backend.Order{Earliest: n, Latest: n}
	}
	text, _, _ := strings.Cut(id, "-")
	ms, _ := strconv.ParseInt(text, 10, 64)
	return backend.Order{Earliest: ms * 1000, Latest: ms*1000 + 999}
}

// readOrigin returns zero for anything but an origin.
func readOrigin(text string) backend.Origin {
	writer, digits, _ := strings.Cut(text, "-")
	number, err := strconv.ParseUint(digits, 10, 64)
	if err != nil {
		return backend.Origin{}
	}
	return backend.Origin{Writer: writer, Number: number}
}

package cache

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"levee/backend"
	"levee/wire"
)

// readEntries parses queued writes. An entry without an origin counts as the only write of its own writer.
func readEntries(stream wire.Frame) []backend.BacklogEntry { return readStream(stream, 1) }

// readLetters parses dead letters. A letter without an origin gets one with the number 0, so it is not Tracked.
func readLetters(stream wire.Frame) []backend.BacklogEntry { return readStream(stream, 0) }

// readStream parses messages in the form that XRANGE returns.
func readStream(stream wire.Frame, defaultNumber uint64) (entries []backend.BacklogEntry) {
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

func readMessage(message wire.Frame) backend.BacklogEntry {
	parts := message.Elements()
	id, pairs := string(parts[0].Text()), parts[1].Elements()
	fields := map[string]string{}
	for i := 0; i+1 < len(pairs); i += 2 {
		fields[string(pairs[i].Text())] = string(pairs[i+1].Text())
	}
	return backend.BacklogEntry{
		ID: id, Version: fields["v"], Key: fields["key"], Value: fields["value"], Reason: fields["reason"],
		Origin: readOrigin(fields["origin"]), RetryOf: readOrigin(fields["retries"]), Order: readOrder(id, fields["order"]),
	}
}

// readOrder parses an entry's order. If it has none, the millisecond in its ID is used.
func readOrder(id, field string) backend.WriteOrder {
	if n, err := strconv.ParseInt(field, 10, 64); err == nil {
		return backend.WriteOrder{Earliest: n, Latest: n}
	}
	text, _, _ := strings.Cut(id, "-")
	ms, _ := strconv.ParseInt(text, 10, 64)
	return backend.WriteOrder{Earliest: ms * 1000, Latest: ms*1000 + 999}
}

// readOrigin parses an origin. It returns zero for any other text.
func readOrigin(text string) backend.Origin {
	writer, digits, _ := strings.Cut(text, "-")
	number, err := strconv.ParseUint(digits, 10, 64)
	if err != nil {
		return backend.Origin{}
	}
	return backend.Origin{Writer: writer, Number: number}
}

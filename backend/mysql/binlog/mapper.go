package binlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"

	"levee/backend"
)

// A mapper decodes events, and collects what they mean for the watches.
type mapper struct {
	watches     []Watch
	checkSchema SchemaCheck
	// checked has each table's map from when its schema was last checked.
	checked map[Table]tableMap
	// inner reads the events of a compressed transaction, which have no checksums.
	outer, inner *replication.BinlogParser
	checksummed  bool
	changes      []backend.Change
	// isOutdated is set once the watches may no longer describe their tables.
	isOutdated bool
}

func newMapper(flavor string, watches []Watch, checkSchema SchemaCheck) *mapper {
	m := &mapper{watches: watches, checkSchema: checkSchema, checked: map[Table]tableMap{}, outer: replication.NewBinlogParser(), inner: replication.NewBinlogParser()}
	for _, parser := range []*replication.BinlogParser{m.outer, m.inner} {
		parser.SetFlavor(flavor)
		// In a local zone, two instants of a repeated hour would look the same.
		parser.SetTimestampStringLocation(time.UTC)
		parser.SetRowsEventDecodeFunc(m.decodeRows)
	}
	return m
}

func (m *mapper) take() []backend.Change {
	changes := m.changes
	m.changes = nil
	return changes
}

// describe takes the event that starts each file. Its last five bytes are the
// checksum's algorithm and value.
func (m *mapper) describe(raw []byte) error {
	plain := bytes.Clone(raw)
	algorithm := &plain[len(plain)-replication.BinlogChecksumLength-1]
	m.checksummed, *algorithm = *algorithm != 0, 0
	_, outerErr := m.outer.Parse(raw)
	_, innerErr := m.inner.Parse(plain)
	return errors.Join(outerErr, innerErr)
}

// read maps one event. Within a compressed transaction it calls emit after each part.
func (m *mapper) read(ctx context.Context, e *replication.BinlogEvent, emit func() error) error {
	if e.Header.EventType != replication.TRANSACTION_PAYLOAD_EVENT {
		return m.parse(ctx, m.outer, e.RawData)
	}
	body := e.RawData[replication.EventHeaderSize:]
	if m.checksummed {
		body = body[:len(body)-replication.BinlogChecksumLength]
	}
	return m.unpack(ctx, body, emit)
}

// unpack reads a compressed transaction an event at a time. go-mysql would
// hold all of it, decoded, in memory.
func (m *mapper) unpack(ctx context.Context, body []byte, emit func() error) error {
	// The header is a list of type, length and value, which ends with type 0.
	for len(body) > 0 && body[0] != 0 {
		_, _, typeSize := mysql.LengthEncodedInt(body)
		length, _, lengthSize := mysql.LengthEncodedInt(body[typeSize:])
		body = body[typeSize+lengthSize+int(length):]
	}
	events, err := zstd.NewReader(bytes.NewReader(body[1:]), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer events.Close()
	for {
		raw := bytes.Buffer{}
		if n, err := io.CopyN(&raw, events, replication.EventHeaderSize); n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		const sizeAt = 9
		size := int64(binary.LittleEndian.Uint32(raw.Bytes()[sizeAt:]))
		if _, err := io.CopyN(&raw, events, size-replication.EventHeaderSize); err != nil {
			return err
		}
		if err := errors.Join(m.parse(ctx, m.inner, raw.Bytes()), emit()); err != nil {
			return err
		}
	}
}

func (m *mapper) parse(ctx context.Context, parser *replication.BinlogParser, raw []byte) error {
	if replication.EventType(raw[eventTypeAt]) == replication.TABLE_MAP_EVENT {
		hideCompression(raw)
	}
	e, err := parser.Parse(raw)
	if err != nil {
		return err
	}
	if !isUnderstood(e.Header) {
		clear(m.checked)
		m.reportUnmapped(fmt.Sprint("an event of the unknown type ", int(e.Header.EventType)))
	}
	switch event := e.Event.(type) {
	case *replication.TableMapEvent:
		return m.checkTable(ctx, event)
	case *replication.QueryEvent:
		m.mapStatement(parseStatement(string(event.Query), string(event.Schema)))
	case *replication.ExecuteLoadQueryEvent:
		m.reportUnmapped("LOAD DATA, logged as a statement")
	default:
		if e.Header.EventType == replication.INCIDENT_EVENT {
			m.reportUnmapped("the server reports changes that it could not log")
		}
	}
	return nil
}

// decodeRows maps a rows event. It leaves the rows of other tables undecoded.
func (m *mapper) decodeRows(e *replication.RowsEvent, data []byte) error {
	start, err := e.DecodeHeader(data)
	if err != nil {
		return err
	}
	table := Table{Schema: string(e.Table.Schema), Name: string(e.Table.Table)}
	if !m.isWatched(table) {
		return nil
	}
	keepJSONRaw(e)
	if e.DecodeData(start, data) != nil {
		m.reportUnmapped("rows that cannot be decoded", table)
		return nil
	}
	for i := range m.watches {
		if w := &m.watches[i]; w.Table.Is(table) {
			if change := w.mapRows(e); change.IDs != nil || change.Lookups != nil || change.Tags != nil || change.Unmapped != "" {
				m.changes = append(m.changes, change)
			}
		}
	}
	return nil
}

func (m *mapper) isWatched(table Table) bool {
	return slices.ContainsFunc(m.watches, func(w Watch) bool { return w.Table.Is(table) })
}

func (m *mapper) mapStatement(s statement) {
	for i := range m.watches {
		switch w := &m.watches[i]; {
		case s.changes(w.Table):
			m.isOutdated = m.isOutdated || s.defines
			// Only an update or a delete cascades.
			if w.Cascade == nil || !s.defines {
				m.changes = append(m.changes, w.unmapped(s.verb+" on "+w.Table.Name+", logged as a statement"))
			}
		case w.RunsHiddenCode && s.definesCode:
			m.isOutdated = true
			m.changes = append(m.changes, w.unmapped(s.verb+" of a stored routine or a view"))
		case w.Own && s.mayRunCode:
			change := w.unmapped(s.verb + ", logged as a statement, may have run a trigger or a function")
			change.Suspected = true
			m.changes = append(m.changes, change)
		}
	}
}

// reportUnmapped says that any value may have changed which depends on one of the tables, or on any if none is given.
func (m *mapper) reportUnmapped(why string, tables ...Table) {
	for i := range m.watches {
		if w := &m.watches[i]; tables == nil || slices.ContainsFunc(tables, w.Table.Is) {
			m.changes = append(m.changes, w.unmapped(why))
		}
	}
}

package binlog

import (
	"encoding/binary"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"levee/backend"
	"levee/backend/panics"
)

func TestEventThatMakesTheDecoderPanicCostsASweep(t *testing.T) {
	source := replication.NewBinlogStreamer()
	// This compressed transaction ends within its header.
	odd := &replication.BinlogEvent{
		Header:  &replication.EventHeader{EventType: replication.TRANSACTION_PAYLOAD_EVENT, LogPos: 500},
		RawData: append(make([]byte, replication.EventHeaderSize), 1, 100),
	}
	if err := source.AddEventToStreamer(odd); err != nil {
		t.Fatal(err)
	}
	s, before := &Stream{mapper: newMapper(mysql.MySQLFlavor, []Watch{{Own: true}}, nil), events: make(chan backend.Event)}, panics.Count()
	go func() { _ = s.read(t.Context(), source) }()

	event := <-s.events
	if len(event.Changes) != 1 || event.Changes[0].Unmapped == "" || event.Reached.(Position).Offset != 500 || panics.Count() != before+1 {
		t.Errorf("got %+v after %d panics", event, panics.Count()-before)
	}
}

func TestEventOfAnUnknownTypeCostsASweepAndALookAtTheSchema(t *testing.T) {
	const partialRows = 172 // MariaDB 12.3 splits a large row into these
	for flags, wantsSweep := range map[uint16]bool{0: true, replication.LOG_EVENT_IGNORABLE_F: false} {
		raw := make([]byte, replication.EventHeaderSize+8)
		raw[eventTypeAt] = partialRows
		binary.LittleEndian.PutUint32(raw[9:], uint32(len(raw)))
		binary.LittleEndian.PutUint16(raw[17:], flags)
		m := newMapper(mysql.MariaDBFlavor, []Watch{{Own: true}}, nil)
		m.checked[Table{Schema: "app", Name: "shop"}] = tableMap{}
		err := m.parse(t.Context(), m.outer, raw)
		if changes := m.take(); err != nil || (len(changes) == 1 && changes[0].Inserts) != wantsSweep || (len(m.checked) == 0) != wantsSweep {
			t.Errorf("with the flags %x: got %+v and %v", flags, changes, err)
		}
	}
}

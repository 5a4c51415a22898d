package binlog

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"levee/backend"
)

func TestOffsetGoesOnPastFourGiB(t *testing.T) {
	// MariaDB gives no offset to the events inside a transaction.
	for _, hasOffsets := range []bool{true, false} {
		source, start := replication.NewBinlogStreamer(), Position{File: "b.000001", Offset: math.MaxUint32 - 1000}
		s := &Stream{mapper: newMapper(mysql.MySQLFlavor, nil, nil), at: start, events: make(chan backend.Event)}
		go func() { _ = s.read(t.Context(), source) }()
		send := func(e *replication.BinlogEvent) backend.Event {
			e.RawData = make([]byte, replication.EventHeaderSize+8)
			e.RawData[eventTypeAt] = byte(replication.XID_EVENT)
			binary.LittleEndian.PutUint32(e.RawData[9:], uint32(len(e.RawData)))
			if err := source.AddEventToStreamer(e); err != nil {
				t.Fatal(err)
			}
			return <-s.events
		}

		end := start
		for range 10 {
			header := replication.EventHeader{EventType: replication.WRITE_ROWS_EVENTv2, EventSize: 1 << 30}
			end.Offset += uint64(header.EventSize)
			if hasOffsets {
				header.LogPos = uint32(end.Offset)
			}
			if reached := send(&replication.BinlogEvent{Header: &header}).Reached; reached.Before(start) || end.Before(reached) {
				t.Fatalf("at %v the stream has reached %v", end, reached)
			}
		}
		end.Offset += 31
		commit := send(&replication.BinlogEvent{Header: &replication.EventHeader{EventType: replication.XID_EVENT, EventSize: 31, LogPos: uint32(end.Offset)}})
		if commit.Reached != end || commit.Resumable {
			t.Errorf("the commit at %v is %+v", end, commit)
		}

		rotation := send(&replication.BinlogEvent{
			Header: &replication.EventHeader{EventType: replication.ROTATE_EVENT}, Event: &replication.RotateEvent{NextLogName: []byte("b.000002"), Position: 4},
		})
		if !end.Before(rotation.Reached) {
			t.Errorf("the next file starts at %v", rotation.Reached)
		}
	}
}

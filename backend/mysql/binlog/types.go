package binlog

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// Of a column that is no key, Levee only needs to know whether it has changed. So this file makes go-mysql
// read some types as the plain bytes in which they are logged.

const (
	eventTypeAt = 4
	// MariaDB's types of COMPRESSED columns, which go-mysql does not know.
	compressedBlob, compressedVarchar = 140, 141
)

// hideCompression changes the types in a table map event.
func hideCompression(raw []byte) {
	const tableIDAndFlags = 8
	rest := raw[replication.EventHeaderSize+tableIDAndFlags:]
	for range 2 { // the schema's name and the table's, each between a length and a zero
		rest = rest[int(rest[0])+2:]
	}
	count, _, size := mysql.LengthEncodedInt(rest)
	types := rest[size:][:count]
	for i, kind := range types {
		switch kind {
		case compressedBlob:
			types[i] = mysql.MYSQL_TYPE_BLOB
		case compressedVarchar:
			types[i] = mysql.MYSQL_TYPE_VARCHAR
		}
	}
}

// keepJSONRaw has JSON read as bytes, because go-mysql's text does not tell 1.0 from 1. A partial
// update has to be read as JSON, and then always differs from the value before it.
func keepJSONRaw(e *replication.RowsEvent) {
	if e.Type() == replication.EnumRowsEventTypeUnknown || !bytes.Contains(e.Table.ColumnType, []byte{mysql.MYSQL_TYPE_JSON}) {
		return
	}
	table := *e.Table
	table.ColumnType = bytes.ReplaceAll(table.ColumnType, []byte{mysql.MYSQL_TYPE_JSON}, []byte{mysql.MYSQL_TYPE_BLOB})
	e.Table = &table
}

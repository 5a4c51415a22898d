package binlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"levee/backend"
)

// checkTimeout bounds one SchemaCheck.
const checkTimeout = 2 * time.Second

// A SchemaCheck reads a table's schema again, and fails with backend.ErrOutdated if it differs
// from the schema that the watches were made for.
type SchemaCheck func(context.Context, Table) error

// errCheckFailed marks the failure of a SchemaCheck, after which the event can be read again.
var errCheckFailed = errors.New("cannot check the schema")

// A tableMap is the log's description of a table, which precedes its rows.
type tableMap struct {
	// id changes whenever the server opens the table anew, as it does after any DDL.
	id uint64
	// types has the columns' types and sizes.
	types string
}

// checkTable notices DDL that was not logged, before the first row that follows it:
//
//	A: moves a column before the key's, under sql_log_bin=0
//	B: changes a row, and Levee takes that column for its ID
func (m *mapper) checkTable(ctx context.Context, e *replication.TableMapEvent) error {
	table := Table{Schema: string(e.Schema), Name: string(e.Table)}
	if !m.isWatched(table) {
		return nil
	}
	now := tableMap{e.TableID, fmt.Sprintf("%x %x", e.ColumnType, e.ColumnMeta)}
	before, isKnown := m.checked[table]
	if isKnown && now == before {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := m.checkSchema(ctx, table)
	isOutdated := errors.Is(err, backend.ErrOutdated)
	if err != nil && !isOutdated {
		return fmt.Errorf("%w of %s: %w", errCheckFailed, table.Name, err)
	}
	m.checked[table], m.isOutdated = now, m.isOutdated || isOutdated
	// The schema may have changed and changed back, before the stream got here.
	if isOutdated || (isKnown && now.types != before.types) {
		m.reportUnmapped("rows that do not fit the known schema of "+table.Name, table)
	}
	return nil
}

// isUnderstood reports whether the mapper reads an event, or knows that it changes no row.
func isUnderstood(header *replication.EventHeader) bool {
	switch kind := header.EventType; kind {
	case replication.QUERY_EVENT, replication.STOP_EVENT, replication.INTVAR_EVENT, replication.APPEND_BLOCK_EVENT,
		replication.DELETE_FILE_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT, replication.XID_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.EXECUTE_LOAD_QUERY_EVENT, replication.TABLE_MAP_EVENT:
		return true
	default:
		isMySQLs := replication.WRITE_ROWS_EVENTv1 <= kind && kind <= replication.GTID_TAGGED_LOG_EVENT
		isMariaDBs := replication.MARIADB_ANNOTATE_ROWS_EVENT <= kind && kind <= replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1
		return isMySQLs || isMariaDBs || header.Flags&replication.LOG_EVENT_IGNORABLE_F != 0
	}
}

package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/backend/sqlsource"
	"levee/backend/value"
)

// This file and Describe make a DB an sqlsource.Driver.

type (
	session = sqlsource.Session
	record  = sqlsource.Record
)

// Connect implements sqlsource.Driver.
func (db *DB) Connect(ctx context.Context, login sqlsource.Login) (sqlsource.Conn, error) {
	connector, err := mysqldriver.NewConnector(db.dsnWith(login))
	if err != nil {
		return nil, errBadDSN
	}
	conn, err := connector.Connect(ctx)
	switch n := errorNumber(err); {
	case err == nil:
		return conn.(sqlsource.Conn), nil
	case classify(err).BadLogin:
		return nil, fmt.Errorf("MySQL refused the login; check the user and password in mysql.dsn: %w", err)
	case n == erUnknownDatabase, n == erDatabaseDenied:
		return nil, fmt.Errorf("MySQL refused the database; check its name in mysql.dsn, and the user's grants: %w", err)
	}
	return nil, fmt.Errorf("connect to MySQL: %w", err)
}

// Validate implements sqlsource.Driver. The server does not count a statement that is only prepared as a query.
func (*DB) Validate(ctx context.Context, s *session, sql string) error {
	stmt, err := s.Prepare(ctx, sql)
	if err != nil {
		return err
	}
	return stmt.Close()
}

// statusSQL follows a select list. UNIX_TIMESTAMP() and Uptime both go by the start of the
// statement, so their difference does not vary.
const statusSQL = ", UNIX_TIMESTAMP() - uptime AS started, uptime, MICROSECOND(NOW(6)) AS micros, connected, @@max_connections AS allowed FROM (SELECT" +
	" MAX(IF(VARIABLE_NAME = 'Uptime', CAST(VARIABLE_VALUE AS SIGNED), 0)) AS uptime," +
	" MAX(IF(VARIABLE_NAME = 'Threads_connected', CAST(VARIABLE_VALUE AS SIGNED), 0)) AS connected" +
	" FROM /*M! information_schema.GLOBAL_STATUS */ /*!80000 performance_schema.global_status */ WHERE VARIABLE_NAME IN ('Uptime', 'Threads_connected')) s"

const readOnlySQL = "@@read_only AS ro, @@innodb_read_only AS engine"

// Identify implements sqlsource.Driver. It asks for the server's status only on a new
// connection, since that is slow.
func (*DB) Identify(ctx context.Context, s *session) error {
	statement := "SELECT CONCAT_WS('/', @@server_id, @@hostname, @@port /*!80000 , @@server_uuid */) AS name," +
		" @@server_id AS id, VERSION() AS version, CURRENT_USER() AS user, " + readOnlySQL
	id, isNew := &s.Identity, s.Identity.Name == ""
	if isNew {
		statement += statusSQL
	}
	rec, err := s.Record(ctx, statement)
	if err != nil {
		return err
	}
	if isNew && rec["uptime"] == "0" {
		// Within the second of its start, the server could still restart unnoticed.
		time.Sleep(time.Second - time.Duration(rec.Number("micros"))*time.Microsecond)
	}
	if isNew {
		id.StartedAt, id.Connected, id.MaxConnections = rec["started"], rec.Number("connected"), rec.Number("allowed")
	}
	id.Name, id.Version, id.User = rec["name"]+"/"+id.StartedAt, rec["version"], rec["user"]
	id.ReplicationID, id.ReadOnly = uint32(rec.Number("id")), sqlsource.IsOn(rec["ro"]) || sqlsource.IsOn(rec["engine"])
	return nil
}

func isMariaDB(id sqlsource.ServerInfo) bool { return strings.Contains(id.Version, "MariaDB") }

// account spells the user as GRANT takes it.
func account(id sqlsource.ServerInfo) string {
	at := strings.LastIndexByte(id.User, '@')
	return fmt.Sprintf("'%s'@'%s'", id.User[:at], id.User[at+1:])
}

// maxDecimals is the most decimals that a column can have. A result reports more if they are not fixed.
const maxDecimals = 30

// ColumnsOf implements sqlsource.Driver.
func (*DB) ColumnsOf(rows driver.Rows) []value.Column {
	names, types := rows.Columns(), rows.(driver.RowsColumnTypeDatabaseTypeName)
	columns := make([]value.Column, len(names))
	for i, name := range names {
		typeName := types.ColumnTypeDatabaseTypeName(i)
		_, decimals, _ := rows.(driver.RowsColumnTypePrecisionScale).ColumnTypePrecisionScale(i)
		columns[i] = value.Column{
			Name: name, Type: typeOf(typeName), IsDate: typeName == "DATE",
			HasFraction: strings.HasSuffix(typeName, "DECIMAL") || typeName == "FLOAT" || typeName == "DOUBLE",
			IsRounded:   typeName == "FLOAT" || (typeName == "DOUBLE" && decimals <= maxDecimals),
		}
	}
	return columns
}

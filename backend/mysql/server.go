package mysql

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"time"
	_ "time/tzdata" // the server may name a zone that this host lacks

	"levee/backend/sqlsource"
)

// serverSettings are the settings on which a rule's SQL and values depend.
type serverSettings struct {
	// database is the DSN's, and may be empty.
	database  string
	sqlMode   []string
	zone      *time.Location
	maxPacket int
	// lastSecond ends the range of a TIMESTAMP, which reaches 2106 from MariaDB 11.5.
	lastSecond int
}

func (db *DB) describeServer(ctx context.Context, s *session) (*serverSettings, error) {
	rec, err := s.Record(ctx, "SELECT DATABASE() AS db, @@sql_mode AS mode, @@time_zone AS zone,"+
		" @@max_allowed_packet AS packet, 2147483647 /*M!110500 * 2 + 1 */ AS last")
	if err != nil {
		return nil, err
	}
	srv := &serverSettings{database: rec["db"], sqlMode: listOf(rec["mode"]), maxPacket: rec.Number("packet"), lastSecond: rec.Number("last")}
	srv.zone, err = db.zoneNamed(ctx, s, srv, rec["zone"])
	return srv, err
}

func (srv *serverSettings) hasMode(mode string) bool { return slices.Contains(srv.sqlMode, mode) }

// A measuredZone is the system zone of the named server, which changes only at a restart.
type measuredZone struct {
	server string
	zone   *time.Location
}

// zoneNamed resolves a value of time_zone.
func (db *DB) zoneNamed(ctx context.Context, s *session, srv *serverSettings, name string) (*time.Location, error) {
	if at, err := time.Parse("-07:00", name); err == nil {
		_, offset := at.Zone()
		return time.FixedZone(name, offset), nil
	}
	if zone, err := time.LoadLocation(name); err == nil {
		return zone, nil
	}
	if known := db.systemZone.Load(); known != nil && known.server == s.Identity.Name {
		return known.zone, nil
	}
	zone, err := srv.measureZone(ctx, s)
	if err != nil {
		return nil, fmt.Errorf("read MySQL's time zone: %w", err)
	}
	db.systemZone.Store(&measuredZone{s.Identity.Name, zone})
	return zone, nil
}

// measureZone learns a zone from the server's own conversions, because SYSTEM
// has only an abbreviation, and CST is both Chicago and Shanghai. The statement
// cuts 1970 to 2038 into spans of six days, and goes on halving those whose
// ends differ in offset until it has the second of each change.
func (srv *serverSettings) measureZone(ctx context.Context, s *session) (*time.Location, error) {
	offset := func(at string) string {
		return fmt.Sprintf("(TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME(LEAST(%[1]s, 2147483647))) - LEAST(%[1]s, 2147483647))", at)
	}
	changes := offset("since") + " <> " + offset("since + width")
	records, err := s.Records(ctx, srv.WithTimeLimit(sqlsource.SlowLimit, `SELECT * FROM (
		WITH RECURSIVE span (since, width) AS (
			SELECT 2147483648 - 2147483647, 2147483648 + 0
			UNION ALL
			SELECT since + half * (width DIV 2), width DIV 2
			FROM span JOIN (SELECT 0 AS half UNION ALL SELECT 1) halves
			WHERE width > 1 AND (width > 524288 OR `+changes+`))
		SELECT since + 1 AS at, `+offset("since + 1")+` AS east
		FROM span WHERE width = 2147483648 OR (width = 1 AND `+changes+`)) changes ORDER BY at`))
	if err != nil {
		return nil, err
	}

	// The only way to give a time.Location transitions is a TZif file (RFC 8536).
	var times, kinds, offsets []byte
	var seen []int64
	for _, rec := range records {
		at, _ := strconv.ParseInt(rec["at"], 10, 32)
		east, _ := strconv.ParseInt(rec["east"], 10, 32)
		if !slices.Contains(seen, east) {
			seen = append(seen, east)
			offsets = append(binary.BigEndian.AppendUint32(offsets, uint32(east)), 0, 0)
		}
		times = binary.BigEndian.AppendUint32(times, uint32(at))
		kinds = append(kinds, byte(slices.Index(seen, east)))
	}
	header := append([]byte("TZif"), make([]byte, 28)...)
	for _, count := range []int{len(kinds), len(seen), 1} {
		header = binary.BigEndian.AppendUint32(header, uint32(count))
	}
	return time.LoadLocationFromTZData("SYSTEM", slices.Concat(header, times, kinds, offsets, []byte{0}))
}

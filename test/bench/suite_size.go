package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

const idleClients = 5000

// idleSuite measures the memory of clients that have sent one GET.
func idleSuite(ctx context.Context, l *lab) (comparison, error) {
	redis, err := l.startRedis()
	if err != nil {
		return comparison{}, err
	}
	instance, err := l.startLevee(ctx, redis, "")
	if err != nil {
		return comparison{}, err
	}
	const resident = "process_resident_memory_bytes"
	before, err := instance.metric(resident, "")
	for i := 0; i < idleClients && err == nil; i++ {
		var conn net.Conn
		conn, err = net.Dial("tcp", instance.addr)
		if err == nil {
			l.closers = append(l.closers, func() { _ = conn.Close() })
			_, _ = io.WriteString(conn, "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n")
			_, err = io.ReadFull(conn, make([]byte, len("$-1\r\n")))
		}
	}
	if err != nil {
		return comparison{}, err
	}
	after, err := instance.metric(resident, "")
	return comparison{title: "Idle clients", notes: func(results) string {
		return fmt.Sprintf("%d clients that have each sent one GET add %.1f KiB of resident memory apiece.\n", idleClients, (after-before)/idleClients/1024)
	}}, err
}

// indexRounds is small, because a round takes many seconds.
const indexRounds = 3

// indexSuite compares building an index with reading its key column. One ID in
// ten is missing, so that every page has to be checked for uncommitted deletes.
func indexSuite(ctx context.Context, l *lab, db sqlServer) (comparison, error) {
	redis, err := l.startRedis()
	if err != nil {
		return comparison{}, err
	}
	var table strings.Builder
	table.WriteString("| IDs | Index | Build | Bare scan | × bare scan | Build in Levee | Build in MySQL | Scan in MySQL |\n|--:|--:|--:|--:|--:|--:|--:|--:|\n")
	if _, err := db.admin.ExecContext(ctx, "CREATE TABLE big (id BIGINT PRIMARY KEY)"); err != nil {
		return comparison{}, err
	}
	for millions := 1; millions <= 10; millions++ {
		insert := fmt.Sprintf("INSERT INTO big SELECT FLOOR((n + %d) * 10 / 9) AS id FROM (%s) numbers ORDER BY id", (millions-1)*1_000_000, numbers(6))
		if _, err := db.admin.ExecContext(ctx, insert); err != nil {
			return comparison{}, err
		}
		if millions == 1 || millions == 10 {
			row, err := l.measureIndex(ctx, redis, db)
			if err != nil {
				return comparison{}, err
			}
			fmt.Fprintf(&table, "| %d million | %s |\n", millions, row)
		}
	}
	return comparison{title: "The index", notes: func(results) string { return table.String() }}, nil
}

func (l *lab) measureIndex(ctx context.Context, redis string, db sqlServer) (string, error) {
	if _, err := db.admin.ExecContext(ctx, fmt.Sprintf(db.analyse, "big")); err != nil {
		return "", err
	}
	var builds, scans []sample
	var size float64
	for range indexRounds {
		scan, err := l.timed(workload{requests: 1e6}, func() (sample, error) {
			took, err := bareScan(ctx, db)
			return sample{perSecond: 1 / took.Seconds()}, err
		})
		if err != nil {
			return "", err
		}
		var instance levee
		build, err := l.timed(workload{requests: 1e6}, func() (_ sample, err error) {
			instance, err = l.startLevee(ctx, redis, db.settings(db.addr, "never")+`rules: [{name: big, key: "big:{id}", table: big, columns: [id]}]`)
			if err != nil {
				return sample{}, err
			}
			return awaitBuild(instance)
		})
		if err != nil {
			return "", err
		}
		size, err = instance.metric("levee_index_bytes", "")
		if err != nil {
			return "", err
		}
		instance.Kill()
		builds, scans = append(builds, build), append(scans, scan)
	}
	// With a million requests, the microseconds of each are the seconds of all.
	seconds := func(samples []sample, r role) float64 {
		return median(sorted(samples, func(s sample) float64 { return s.micros[r] }))
	}
	return fmt.Sprintf("%.1f MB | %.2f s | %.2f s | %.2f | %.2f s | %.2f s | %.2f s", size/1e6, 1/median(sorted(builds, rateOf)), 1/median(sorted(scans, rateOf)),
		ratio(scans, builds, rateOf), seconds(builds, proxyRole), seconds(builds, mysqlRole), seconds(scans, mysqlRole)), nil
}

// awaitBuild waits for the log line, which may be read after /readyz has answered.
func awaitBuild(instance levee) (sample, error) {
	built, err := instance.WaitForLog(`index built.* took=(\S+)`)
	if err != nil {
		return sample{}, err
	}
	took, err := time.ParseDuration(built[1])
	return sample{perSecond: 1 / took.Seconds()}, err
}

func bareScan(ctx context.Context, db sqlServer) (time.Duration, error) {
	started := time.Now()
	rows, err := db.admin.QueryContext(ctx, "SELECT id FROM big")
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for id := int64(0); rows.Next(); {
		if err := rows.Scan(&id); err != nil {
			return 0, err
		}
	}
	return time.Since(started), rows.Err()
}

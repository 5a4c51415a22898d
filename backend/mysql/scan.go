package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
)

// pageSize is the number of index entries that one call of Scan covers.
const pageSize = 10_000

// A page is a span of a table's IDs. It is read under READ UNCOMMITTED, which shows
// uncommitted inserts. Its visit then makes sure of the same span under READ COMMITTED,
// which shows the rows whose delete may yet be rolled back.
//
// The ID that ends a page has each part as that sorts: an ENUM's number, and a UUID's own text.
type page struct {
	*plan
	// from is that of the latest plan, since an index may be renamed before the visit.
	from string
	// The page starts after one ID and ends with the other. Either is nil at an end of the table.
	after, last backend.ID
	// parts has those of the IDs that were read, each up to its place in ends.
	parts []byte
	ends  []int
}

// A condition is part of a WHERE clause.
type condition struct {
	sql  string
	args []driver.Value
}

func (c condition) and(d condition) condition {
	return condition{c.sql + " AND " + d.sql, slices.Concat(c.args, d.args)}
}

func (p *page) span() condition {
	span := condition{sql: "TRUE"}
	for _, k := range p.keys {
		if k.nullable {
			span.sql += " AND " + quote(k.Name) + " IS NOT NULL"
		}
	}
	if p.after != nil {
		span = span.and(p.compare(p.after, ">", ">"))
	}
	if p.last != nil {
		span = span.and(p.compare(p.last, "<", "<="))
	}
	return span
}

// readPage returns the page that follows after.
func (p *plan) readPage(ctx context.Context, s *session, after backend.ID) (*page, error) {
	s.ready = false
	if err := s.exec(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"); err != nil {
		return nil, err
	}
	read := &page{plan: p, from: p.from, after: after}
	err := read.readUncommitted(ctx, s)
	if err == nil || isRefusal(err) {
		if err := s.exec(ctx, readCommitted); err != nil {
			return nil, err
		}
		s.ready = true
	}
	return read, err
}

// readUncommitted keeps the page's IDs, and finds where it ends.
func (p *page) readUncommitted(ctx context.Context, s *session) error {
	list := p.keys.columns()
	for _, k := range p.keys {
		if k.sortsAs() != "" {
			list += ", " + k.sortsAs()
		}
	}
	order := make(keys, len(p.keys))
	for i, n := range p.scanOrder {
		order[i] = p.keys[n]
	}
	p.ends = make([]int, 0, pageSize*len(p.keys))
	lastRow, err := p.read(ctx, s, list, p.span(), " ORDER BY "+order.columns()+" LIMIT "+strconv.Itoa(pageSize), p.keep)
	if err != nil || p.rows() < pageSize {
		return err
	}

	p.last = make(backend.ID, len(p.keys))
	sorted := lastRow[len(p.keys):]
	for n, k := range p.keys {
		p.last[n] = string(lastRow[n])
		if k.sortsAs() != "" {
			p.last[n], sorted = string(sorted[0]), sorted[1:]
		}
	}
	if p.unique || !slices.ContainsFunc(p.keys, func(k key) bool { return k.collated() }) {
		return nil
	}
	// The page may end between "abc" and "ABC", and the next starts after both.
	ties := condition{sql: "TRUE"}
	for n := range p.keys {
		ties = ties.and(p.keys[n].compare("=", p.last[n]))
	}
	_, err = p.read(ctx, s, p.keys.distinct(), ties, "", p.keep)
	return err
}

// read visits the ID at the start of each row, and returns the whole of the last row.
func (p *page) read(ctx context.Context, s *session, list string, where condition, tail string, visit func(id [][]byte)) (parts [][]byte, err error) {
	err = s.query(ctx, slowSelect+list+p.from+" WHERE "+where.sql+tail, where.args, func(r result) error {
		parts = make([][]byte, len(r.columns))
		return r.each(func(row []driver.Value) {
			for i, v := range row {
				if i < len(p.keys) {
					parts[i] = p.keys[i].appendPart(parts[i][:0], v)
				} else {
					parts[i] = appendPart(parts[i][:0], v)
				}
			}
			visit(parts[:len(p.keys)])
		})
	})
	return parts, err
}

func (p *page) keep(id [][]byte) {
	for _, part := range id {
		p.parts = append(p.parts, part...)
		p.ends = append(p.ends, len(p.parts))
	}
}

func (p *page) rows() int { return len(p.ends) / len(p.keys) }

// visitKept returns the sum that sumCommitted would give for the IDs.
func (p *page) visitKept(visit func(id [][]byte)) (checksum uint64) {
	id, start := make([][]byte, len(p.keys)), 0
	for ends := range slices.Chunk(p.ends, len(id)) {
		var sum uint32
		for i, end := range ends {
			id[i], start = p.parts[start:end:end], end
			sum = crc32.Update(sum, crc32.IEEETable, id[i])
			if len(id) > 1 {
				sum = crc32.Update(sum, crc32.IEEETable, []byte{','})
			}
		}
		checksum += uint64(sum)
		visit(id)
	}
	return checksum
}

// visitCommitted visits the committed rows, unless those are just the ones that were kept.
func (p *page) visitCommitted(ctx context.Context, s *session, keptSum uint64, visit func(id [][]byte)) error {
	if p.unique {
		committed, err := p.sumCommitted(ctx, s)
		if err != nil || (committed["n"] == strconv.Itoa(p.rows()) && committed["checksum"] == strconv.FormatUint(keptSum, 10)) {
			return err
		}
	}
	_, err := p.read(ctx, s, p.keys.distinct(), p.span(), "", visit)
	return err
}

// isGapless reports whether a full page has no room in which a row could hide.
func (p *page) isGapless() bool {
	if !p.unique || len(p.keys) > 1 || p.keys[0].Kind != backend.Integer || p.after == nil || p.last == nil {
		return false
	}
	low, lowErr := strconv.ParseInt(p.after[0], 10, 64)
	high, highErr := strconv.ParseInt(p.last[0], 10, 64)
	return lowErr == nil && highErr == nil && high-low == pageSize
}

// sumCommitted returns the number and the checksum of the committed rows.
func (p *page) sumCommitted(ctx context.Context, s *session) (record, error) {
	id, span := p.keys[0].bytes(), p.span()
	if len(p.keys) > 1 {
		id = "CONCAT(" + p.keys.list(", ", func(k *key) string { return "CAST(" + k.bytes() + " AS BINARY), ','" }) + ")"
	}
	return s.record(ctx, slowSelect+"COUNT(*) AS n, COALESCE(SUM(CRC32("+id+")), 0) AS checksum"+p.from+" WHERE "+span.sql, span.args...)
}

// compare sets rows against id in scan order, with the final operator for the
// last column: a > ? OR a = ? AND b > ?. The ID may be the first column alone.
func (p *page) compare(id backend.ID, operator, final string) condition {
	var terms []string
	var args []driver.Value
	equal := condition{sql: "TRUE"}
	for i, n := range p.scanOrder[:len(id)] {
		if i == len(id)-1 {
			operator = final
		}
		term := equal.and(p.keys[n].compare(operator, id[n]))
		terms, args = append(terms, term.sql), append(args, term.args...)
		equal = equal.and(p.keys[n].compare("=", id[n]))
	}
	return condition{"(" + strings.Join(terms, " OR ") + ")", args}
}

// sortsAs is SQL for what the column sorts by, or "" if that is the ID.
func (k *key) sortsAs() string {
	switch {
	case k.baseType == "enum":
		return "CAST(" + quote(k.Name) + " + 0 AS SIGNED)"
	case k.uuid.isText():
		return quote(k.Name)
	}
	return ""
}

func (k *key) compare(operator, value string) condition {
	if k.baseType == "enum" {
		number, _ := strconv.Atoi(value)
		return condition{sql: fmt.Sprintf("%s %s %d", quote(k.Name), operator, number)}
	}
	return condition{quote(k.Name) + " " + operator + " " + k.param, []driver.Value{k.arg(value)}}
}

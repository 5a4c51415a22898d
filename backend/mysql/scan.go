package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"hash/crc32"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/panics"
)

// pageSize is the number of index entries that one call of Scan covers.
const pageSize = 10_000

// A page is one call of Scan. It reads under READ UNCOMMITTED, which shows
// uncommitted inserts, and then makes sure of the same span under READ
// COMMITTED, which shows the rows whose delete may yet be rolled back.
//
// The ID that ends a page holds an ENUM's number, since that is how it sorts.
type page struct {
	*plan
	session *session
	visit   func(parts [][]byte)

	// parts is the latest row: the ID, then the number of each ENUM.
	parts [][]byte
	// rows and checksum cover all that was read.
	rows     int
	checksum uint64
	// unvisited has the parts of the IDs that have been read, each up to its place in ends.
	unvisited []byte
	ends      []int
}

func newPage(p *plan, s *session, visit func(parts [][]byte)) *page {
	return &page{plan: p, session: s, visit: visit}
}

// A condition is part of a WHERE clause.
type condition struct {
	sql  string
	args []driver.Value
}

func (c condition) and(d condition) condition {
	return condition{c.sql + " AND " + d.sql, slices.Concat(c.args, d.args)}
}

func (p *page) scan(ctx context.Context, after backend.ID) (backend.ID, error) {
	span := condition{sql: "TRUE"}
	for _, k := range p.keys {
		if k.nullable {
			span.sql += " AND " + quote(k.Name) + " IS NOT NULL"
		}
	}
	if after != nil {
		span = span.and(p.compare(after, ">", ">"))
	}

	p.session.ready = false
	if err := p.session.exec(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"); err != nil {
		return nil, err
	}
	last, err := p.readUncommitted(ctx, span)
	if err == nil || isRefusal(err) {
		if err := p.session.exec(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"); err != nil {
			return nil, err
		}
		p.session.ready = true
	}
	if err != nil {
		return nil, err
	}

	if last != nil {
		span = span.and(p.compare(last, "<", "<="))
	}
	defer p.visitAll()
	if p.unique {
		if same, err := p.whileVisiting(func() (bool, error) { return p.matchesCommitted(ctx, span, after, last) }); same || err != nil {
			return last, err
		}
	}
	return last, p.read(ctx, p.keys.distinct(), span, "")
}

func (p *page) visitAll() {
	id, start := make([][]byte, len(p.keys)), 0
	for ends := range slices.Chunk(p.ends, len(id)) {
		for i, end := range ends {
			id[i], start = p.unvisited[start:end:end], end
		}
		p.visit(id)
	}
	p.unvisited, p.ends = p.unvisited[:0], p.ends[:0]
}

// whileVisiting has the IDs visited while the server works on a question.
func (p *page) whileVisiting(ask func() (bool, error)) (bool, error) {
	visited := make(chan error, 1)
	go func() {
		visited <- panics.AsError(func() error {
			runtime.Gosched() // on one core, the question goes out first
			p.visitAll()
			return nil
		})
	}()
	var yes bool
	err := panics.AsError(func() (err error) {
		yes, err = ask()
		return err
	})
	return yes, cmp.Or(<-visited, err)
}

// readUncommitted reads the start of span. It returns the last ID of a full page.
func (p *page) readUncommitted(ctx context.Context, span condition) (backend.ID, error) {
	list := p.keys.columns()
	for _, k := range p.keys {
		if k.baseType == "enum" {
			list += ", CAST(" + quote(k.Name) + " + 0 AS SIGNED)"
		}
	}
	order := make(keys, len(p.keys))
	for i, n := range p.scanOrder {
		order[i] = p.keys[n]
	}
	if err := p.read(ctx, list, span, " ORDER BY "+order.columns()+" LIMIT "+strconv.Itoa(pageSize)); err != nil || p.rows < pageSize {
		return nil, err
	}

	last, numbers := make(backend.ID, len(p.keys)), p.parts[len(p.keys):]
	for n, k := range p.keys {
		last[n] = string(p.parts[n])
		if k.baseType == "enum" {
			last[n], numbers = string(numbers[0]), numbers[1:]
		}
	}
	if p.unique || !slices.ContainsFunc(p.keys, func(k key) bool { return k.collated() }) {
		return last, nil
	}
	// The page may end between "abc" and "ABC", and the next starts after both.
	ties := condition{sql: "TRUE"}
	for n := range p.keys {
		ties = ties.and(p.keys[n].compare("=", last[n]))
	}
	return last, p.read(ctx, p.keys.distinct(), ties, "")
}

func (p *page) read(ctx context.Context, list string, where condition, tail string) error {
	return p.session.query(ctx, slowSelect+list+p.from+" WHERE "+where.sql+tail, where.args, func(r result) error {
		p.parts = make([][]byte, len(r.columns))
		id := p.parts[:len(p.keys)]
		return r.each(func(row []driver.Value) {
			for i, v := range row {
				if i < len(p.keys) {
					p.parts[i] = p.keys[i].appendPart(p.parts[i][:0], v)
				} else {
					p.parts[i] = appendPart(p.parts[i][:0], v)
				}
			}
			var sum uint32
			for _, part := range id {
				sum = crc32.Update(sum, crc32.IEEETable, part)
				if len(id) > 1 {
					sum = crc32.Update(sum, crc32.IEEETable, []byte{','})
				}
			}
			p.rows++
			p.checksum += uint64(sum)
			for _, part := range id {
				p.unvisited = append(p.unvisited, part...)
				p.ends = append(p.ends, len(p.unvisited))
			}
			if len(p.ends) > pageSize*len(id) {
				p.visitAll()
			}
		})
	})
}

// matchesCommitted reports whether the committed rows of span have all been read.
func (p *page) matchesCommitted(ctx context.Context, span condition, after, last backend.ID) (bool, error) {
	if len(p.keys) == 1 && p.keys[0].Kind == backend.Integer && after != nil && last != nil {
		low, lowErr := strconv.ParseInt(after[0], 10, 64)
		high, highErr := strconv.ParseInt(last[0], 10, 64)
		if lowErr == nil && highErr == nil && high-low == pageSize {
			return true, nil // the page has no gap in which a row could hide
		}
	}
	id := p.keys[0].bytes()
	if len(p.keys) > 1 {
		id = "CONCAT(" + p.keys.list(", ", func(k *key) string { return "CAST(" + k.bytes() + " AS BINARY), ','" }) + ")"
	}
	rec, err := p.session.record(ctx, slowSelect+"COUNT(*) AS n, COALESCE(SUM(CRC32("+id+")), 0) AS checksum"+p.from+" WHERE "+span.sql, span.args...)
	return rec["n"] == strconv.Itoa(p.rows) && rec["checksum"] == strconv.FormatUint(p.checksum, 10), err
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

func (k *key) compare(operator, value string) condition {
	if k.baseType == "enum" {
		number, _ := strconv.Atoi(value)
		return condition{sql: fmt.Sprintf("%s %s %d", quote(k.Name), operator, number)}
	}
	return condition{quote(k.Name) + " " + operator + " " + k.param, []driver.Value{k.arg(value)}}
}

package sqlsource

import (
	"context"
	"database/sql/driver"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"levee/backend"
)

const (
	// pageSize is the number of index entries that one call of Scan covers.
	pageSize = 10_000
	// SlowLimit replaces the session's time limit for statements that no client waits for.
	SlowLimit = time.Minute
)

// A page is a span of a table's IDs. A DirtyReader first reads it with the uncommitted inserts. Its visit
// then checks the committed rows of the same span, which include those whose delete may yet be
// rolled back.
//
// The ID that ends a page has each part as the column sorts it: an enum's number, and a UUID's stored text.
type page struct {
	*Plan
	// dirty is nil unless the dialect is one.
	dirty DirtyReader
	// from is the FROM clause of the latest plan, since an index may be renamed before the visit.
	from string
	// The page starts after one ID and ends with the other. Either is nil at an end of the table.
	after, last backend.ID
	// parts has the parts of the IDs that were read, one after another. ends has where each ends.
	parts []byte
	ends  []int
	// row is the row that was read last.
	row [][]byte
}

// Scan implements backend.IDScanner.
func (src *Source) Scan(ctx context.Context, budget backend.Budget, after backend.ID) (backend.Page, error) {
	if p := src.Plan(); len(p.Keys) == 0 {
		var only backend.ID
		if p.Rule.Page != "" {
			only = backend.ID{"1"}
		}
		return backend.PageOf([]backend.ID{only}, nil), nil
	}
	var read *page
	err := src.WithPlan(ctx, budget, "scan", func(s *Session, p *Plan) error {
		read = &page{Plan: p, from: p.From, after: after}
		read.dirty, _ = p.Dialect.(DirtyReader)
		return read.readIDs(ctx, s)
	})
	if err != nil {
		return backend.Page{}, err
	}
	return backend.Page{Next: read.last, Visit: func(ctx context.Context, budget backend.Budget, visit func(parts [][]byte)) error {
		return src.visit(ctx, budget, read, visit)
	}}, nil
}

func (src *Source) visit(ctx context.Context, budget backend.Budget, p *page, visit func(parts [][]byte)) error {
	if p.Rule.Page != "" {
		visitPage, place, first := visit, p.Rule.PagePlace(), []byte("1")
		visit = func(parts [][]byte) { visitPage(slices.Insert(slices.Clip(parts), place, first)) }
	}
	sum := p.visitKept(visit)
	if p.dirty == nil || p.isGapless() {
		return nil
	}
	return src.WithPlan(ctx, budget, "scan", func(s *Session, latest *Plan) error {
		p.from = latest.From
		return p.visitCommitted(ctx, s, sum, visit)
	})
}

// span returns the condition for the page's rows.
func (p *page) span() Statement {
	var terms []Statement
	for _, k := range p.Keys {
		if k.Nullable {
			terms = append(terms, SQL(k.Quoted+" IS NOT NULL"))
		}
	}
	if p.after != nil {
		terms = append(terms, p.compare(p.after, ">", ">"))
	}
	if p.last != nil {
		terms = append(terms, p.compare(p.last, "<", "<="))
	}
	return and(terms...)
}

// readIDs keeps the page's IDs, and finds where it ends.
func (p *page) readIDs(ctx context.Context, s *Session) error {
	list := p.Keys.Columns()
	for _, k := range p.Keys {
		if k.sortsAs() != "" {
			list += ", " + k.sortsAs()
		}
	}
	p.ends = make([]int, 0, pageSize*len(p.Keys))
	tail := " ORDER BY " + p.Keys.at(p.scanOrder).Columns() + " LIMIT " + strconv.Itoa(pageSize)
	err := p.keepAll(ctx, s, p.selectSlowly(list, p.span())+tail)
	if err != nil || p.rows() < pageSize {
		return err
	}

	p.last = make(backend.ID, len(p.Keys))
	sorted := p.row[len(p.Keys):]
	var ties []Statement
	for n, k := range p.Keys {
		p.last[n] = string(p.row[n])
		if k.sortsAs() != "" {
			p.last[n], sorted = string(sorted[0]), sorted[1:]
		}
		ties = append(ties, k.compare("=", p.last[n]))
	}
	if p.IsUnique || !slices.ContainsFunc(p.Keys, func(k Key) bool { return k.Collated }) {
		return nil
	}
	// The page may end between "abc" and "ABC", and the next page starts after both.
	return p.keepAll(ctx, s, p.selectSlowly(p.Keys.distinct(), and(ties...)))
}

func (p *page) keepAll(ctx context.Context, s *Session, sql string) error {
	if p.dirty == nil {
		return s.Script(ctx, []string{sql}, p.reader(p.keep))
	}
	return p.dirty.ReadUncommitted(ctx, s, sql, p.reader(p.keep))
}

func (p *page) selectSlowly(list string, where Statement) string {
	return p.WithTimeLimit(SlowLimit, "SELECT "+list) + p.from + " WHERE " + p.Inline(where)
}

// reader returns a function that visits the ID at the start of each row.
func (p *page) reader(visit func(id [][]byte)) func(Result) error {
	return func(r Result) error {
		p.row = make([][]byte, len(r.Columns))
		return r.Each(func(row []driver.Value) {
			for i, v := range row {
				if i < len(p.Keys) {
					p.row[i] = p.Keys[i].AppendPart(p.row[i][:0], v)
				} else {
					p.row[i] = appendText(p.row[i][:0], v)
				}
			}
			visit(p.row[:len(p.Keys)])
		})
	}
}

func (p *page) keep(id [][]byte) {
	for _, part := range id {
		p.parts = append(p.parts, part...)
		p.ends = append(p.ends, len(p.parts))
	}
}

func (p *page) rows() int { return len(p.ends) / len(p.Keys) }

// visitKept visits the IDs that readIDs has kept. It returns the sum that DirtyReader.Checksum gives for them.
func (p *page) visitKept(visit func(id [][]byte)) (checksum uint64) {
	id, start := make([][]byte, len(p.Keys)), 0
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

// visitCommitted visits the committed IDs, unless their number and checksum show that they were all kept.
func (p *page) visitCommitted(ctx context.Context, s *Session, keptSum uint64, visit func(id [][]byte)) error {
	if p.IsUnique {
		committed, err := s.Record(ctx, p.selectSlowly("COUNT(*) AS n, "+p.dirty.Checksum(p.Keys)+" AS checksum", p.span()))
		if err != nil || (committed["n"] == strconv.Itoa(p.rows()) && committed["checksum"] == strconv.FormatUint(keptSum, 10)) {
			return err
		}
	}
	return s.Script(ctx, []string{p.selectSlowly(p.Keys.distinct(), p.span())}, p.reader(visit))
}

// isGapless reports whether a full page has consecutive integers, between which no row can be missing.
func (p *page) isGapless() bool {
	if !p.IsUnique || len(p.Keys) > 1 || p.Keys[0].Kind != backend.Integer || p.after == nil || p.last == nil {
		return false
	}
	low, lowErr := strconv.ParseInt(p.after[0], 10, 64)
	high, highErr := strconv.ParseInt(p.last[0], 10, 64)
	return lowErr == nil && highErr == nil && high-low == pageSize
}

// compare compares rows with id in scan order, by the final operator for the
// last column: a > ? OR a = ? AND b > ?. The ID may be the first column alone.
func (p *page) compare(id backend.ID, operator, final string) Statement {
	var terms, equal []Statement
	for i, n := range p.scanOrder[:len(id)] {
		if i == len(id)-1 {
			operator = final
		}
		terms = append(terms, and(append(equal, p.Keys[n].compare(operator, id[n]))...))
		equal = append(equal, p.Keys[n].compare("=", id[n]))
	}
	return or(terms...)
}

// sortsAs is SQL for what the column sorts by, or "" if that is the ID's part.
func (k *Key) sortsAs() string {
	if k.Ordinal == "" && k.UUID.isText() {
		return k.Quoted
	}
	return k.Ordinal
}

func (k *Key) compare(operator, part string) Statement {
	if k.Ordinal != "" {
		number, _ := strconv.Atoi(part)
		return SQL(fmt.Sprintf("%s %s %d", k.Quoted, operator, number))
	}
	return SQL(k.Quoted+" "+operator+" "+k.Param, k.arg(part))
}

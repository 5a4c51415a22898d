package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/redis"
	"levee/config"
	"levee/internal/adopt/infer"
)

// A drafter writes rules for the keys in one Redis database, from the tables of one SQL database.
type drafter struct {
	server   *redis.Server
	db       catalog.Catalog
	settings config.Database
	redisDB  int
	claims   []existingRule
}

// foreignPlaceholder matches the placeholders of globs, printf, templates and routes, and what a shell leaves of ${id}.
var foreignPlaceholder = regexp.MustCompile(`\*|%[dsv]|\$\{|<\w+>|^[^{]*[:#_]$`)

// draftRule writes the rule for a table and a key pattern, whatever is cached.
func (w *drafter) draftRule(ctx context.Context, table, key string) (proposal, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*stepTimeout)
	defer cancel()
	loaded, loadErr := w.draftLoaded(ctx, table, key)
	if loadErr == nil && !loaded.fallsShort() {
		return loaded, w.claim(loaded)
	}
	switch computed, err := w.draftComputed(ctx, table, key, loaded); {
	case err != nil:
		return nil, err
	case computed != nil:
		return computed, w.claim(computed.draft)
	case loadErr != nil:
		return nil, loadErr
	}
	return loaded, w.claim(loaded)
}

// fallsShort reports whether the application caches strings, most of which the rule does not give.
func (d *draft) fallsShort() bool {
	return d.Rule.Type.IsString() && d.sampled > 0 && 2*d.result.same <= len(d.compared)
}

// draftLoaded writes a rule that Levee fills.
func (w *drafter) draftLoaded(ctx context.Context, table, key string) (*draft, error) {
	d, err := w.survey(ctx, table, key, true)
	if err == nil && len(d.found) == 0 && len(d.Rule.IDs) > 0 {
		// The keys may hold the 16 bytes themselves.
		if raw, err := w.survey(ctx, table, key, false); err == nil && len(raw.found) > 0 {
			d = raw
		}
	}
	if err != nil {
		return nil, err
	}
	if len(d.found) == 0 && foreignPlaceholder.MatchString(key) {
		return nil, fmt.Errorf("key: no key in Redis matches %q; write what varies as a column's name in braces, as in cache:shop:{id}", key)
	}
	if d.source, err = fitUUIDs(ctx, w.db, &d.Rule, d.source, d.found.someOfEachType()); err != nil {
		return nil, err
	}
	if d.Rule.Type, err = d.found.typeOfRows(ctx, d.source); err != nil {
		return nil, err
	}
	if d.otherRows, _, err = d.found.describeOthers(ctx, d.source, d.Rule.Type); err != nil {
		return nil, err
	}
	samples, err := takeSamples(ctx, w.server, &d.Rule, d.found.samples(d.Rule.Type))
	if err != nil {
		return nil, err
	}
	if samples == nil && !d.Rule.Type.IsString() {
		return nil, fmt.Errorf("key: each %s has more than %d elements, too many to sample; if it is a cache, write its rule yourself, with max_rows", d.Rule.Type, maxElements)
	}
	if err := w.study(ctx, d, samples); err != nil {
		return nil, err
	}
	d.result, d.untested = w.verify(ctx, d)
	return d, nil
}

func (w *drafter) survey(ctx context.Context, table, key string, spellsUUIDs bool) (*draft, error) {
	d, err := w.begin(ctx, table, key, spellsUUIDs)
	if err != nil {
		return nil, err
	}
	d.found, d.sawAllKeys, err = takeSurvey(ctx, w.server, &d.Rule, d.source.Shape())
	return d, err
}

// begin returns a draft that knows its table, and nothing of the cache.
func (w *drafter) begin(ctx context.Context, table, key string, spellsUUIDs bool) (*draft, error) {
	rule, err := w.bareRule(table, key)
	if err != nil {
		return nil, err
	}
	return w.bind(ctx, rule, spellsUUIDs)
}

func (w *drafter) bareRule(table, key string) (config.Rule, error) {
	rule, err := config.ParseRule("init", document(slices.Concat(
		setting("name", "draft"), setting("key", key), setting("table", table), setting("columns", "*"), []string{fmt.Sprint("db: ", w.redisDB)})))
	rule.Database, rule.IDs = w.settings.Name, map[string]config.IDCheck{}
	return rule, err
}

func (w *drafter) bind(ctx context.Context, rule config.Rule, spellsUUIDs bool) (d *draft, err error) {
	d = &draft{}
	if d.table, err = w.db.TableOf(ctx, backend.Unlimited{}, rule); err != nil {
		return nil, err
	}
	for _, name := range rule.IDNames() {
		if spellsUUIDs && d.table.Column(name).IsBinaryUUID() {
			rule.IDs[name] = config.IDCheck{Format: config.UUID}
		}
	}
	rule.Many, rule.Columns = d.table.Many, slices.DeleteFunc(d.table.ColumnNames(), infer.LooksSecret)
	if len(rule.Columns) == 0 {
		return nil, errors.New("table: every column looks secret, so none was chosen; write the rule's columns yourself")
	}
	d.Rule = rule
	d.source, err = w.db.Inspect(ctx, backend.Unlimited{}, rule)
	return d, err
}

// study reads the rows of samples, and infers the draft's rule from the two.
func (w *drafter) study(ctx context.Context, d *draft, samples []sample) (err error) {
	table := infer.Table{RowLayout: d.source.RowLayout(), Many: d.table.Many, Quote: d.table.Quote}
	table.Withheld = filter(d.table.ColumnNames(), infer.LooksSecret)
	evidence := make([]infer.Sample, len(samples))
	for i, s := range samples {
		rows, err := rowsOf(ctx, d.source, d.Rule.Type, s, maxSampleBytes/len(samples))
		if err != nil {
			return err
		}
		evidence[i] = infer.Sample{Value: s.value, TTL: s.ttl, Rows: rows}
		if len(rows) > 0 && !infer.IsMarker(s.value) {
			d.compared = append(d.compared, s)
		}
	}
	d.sampled = len(samples)
	if d.compared == nil {
		d.Rule.Type = config.String
	}
	if d.Finding, err = infer.Rule(d.Rule, table, evidence); err != nil {
		return fmt.Errorf("key: %w; if the application counts them in Redis they are no cache, and otherwise write a rule with a query", err)
	}
	d.narrowIDs()
	return nil
}

// rowsOf returns a key's first rows and, if there are more, also the rows that the cached value refers to.
func rowsOf(ctx context.Context, source catalog.Source, kind config.Type, s sample, maxBytes int) ([]infer.Row, error) {
	const maxCachedIDs = 1000
	order := source.RowLayout().Order
	rows, isCut, err := source.ReadRows(ctx, backend.Unlimited{}, catalog.RowRequest{ID: s.id, MaxRows: maxElements + 1, MaxBytes: maxBytes})
	if err != nil || !isCut || order == nil {
		return rows, err
	}
	cachedIDs := first(maxCachedIDs, infer.CachedTexts(kind, s.value, order[0]))
	if cachedIDs == nil {
		return rows, nil
	}
	named, _, err := source.ReadRows(ctx, backend.Unlimited{}, catalog.RowRequest{ID: s.id, Among: cachedIDs, MaxRows: maxCachedIDs, MaxBytes: maxBytes})
	isRead := map[string]bool{}
	for _, row := range rows {
		isRead[fmt.Sprint(row)] = true
	}
	return append(rows, slices.DeleteFunc(named, func(row infer.Row) bool { return isRead[fmt.Sprint(row)] })...), err
}

// narrowIDs keeps the application's other keys out of a rule that would drop writes to them.
func (d *draft) narrowIDs() {
	for i, column := range d.source.Shape().Keys {
		if d.Rule.Type.IsString() || column.Kind == backend.Integer || column.IsUUID {
			continue
		}
		colons := 0
		for _, s := range d.compared {
			colons = max(colons, strings.Count(s.id[i], ":"))
		}
		pattern := "[^:]+"
		if colons > 0 {
			pattern = fmt.Sprintf("[^:]*(:[^:]*){0,%d}", min(colons, 100))
		}
		d.Rule.IDs[d.Rule.Key.Names()[i]] = config.IDCheck{Pattern: regexp.MustCompile(pattern)}
	}
}

// verify loads the samples under the rule as it is printed, and compares them.
func (w *drafter) verify(ctx context.Context, d *draft) (comparison, error) {
	if d.compared == nil {
		return comparison{}, nil
	}
	rule, err := config.ParseRule("init", document(d.lines()))
	if err != nil {
		return comparison{}, err
	}
	rule.MaxRows = cmp.Or(rule.MaxRows, maxElements)
	source, err := w.db.Inspect(ctx, backend.Unlimited{}, rule)
	if err == nil {
		err = loadRows(ctx, source, d.compared)
	}
	if err != nil {
		return comparison{}, err
	}
	return compareSamples(&rule, d.compared), nil
}

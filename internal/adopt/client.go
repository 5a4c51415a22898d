package adopt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/catalog"
	"levee/config"
	"levee/internal/adopt/infer"
	"levee/internal/adopt/opaque"
)

// A clientDraft is a rule with fill: client, and the evidence that its table is the right one.
type clientDraft struct {
	*draft

	// loaded is the nearest rule that Levee could fill, or nil.
	loaded *draft
	// form names the form of the values. It is empty for JSON and plain text.
	form string
	// values has the samples that do not stand for "no such row", and evidence has the same with their rows. orphans
	// counts those that have no row.
	values   []sample
	evidence []opaque.Sample
	orphans  int
	trace    opaque.Trace
	// For a key without an ID, listed counts the table's first rows whose text is in a value, out of firstRows.
	listed, firstRows int
	// null is what the sampled keys without a row share, if they do.
	null *opaque.Null
	// otherTables fit the values too. Foreign keys lead to the unconfirmed tables, whose text was not found in them.
	otherTables, unconfirmed []string
}

// These bound the rows whose text is looked for.
const maxRowsPerKey, maxRowBytes = 50, 4 << 20

// beginClient returns a draft that knows its table, and nothing of the cache. free names the placeholders that are no columns.
func (w *drafter) beginClient(ctx context.Context, table, key string, free []string) (*clientDraft, error) {
	rule, err := w.bareRule(table, key)
	if err != nil {
		return nil, err
	}
	rule.Fill = config.FillClient
	for _, name := range free {
		rule.IDs[name] = config.IDCheck{Free: true}
	}
	d, err := w.bind(ctx, rule, true)
	return &clientDraft{draft: d}, err
}

// fitIDs has the rule find the rows that the application's SQL would: under any spelling of a UUID, and in any case.
func (w *drafter) fitIDs(ctx context.Context, c *clientDraft, keys []sample) (err error) {
	if c.source, err = fitUUIDs(ctx, w.db, &c.Rule, c.source, keys); err != nil {
		return err
	}
	for place, name := range c.Rule.IDNames() {
		if !c.source.Shape().Keys[place].IgnoresCase {
			continue
		}
		folded := c.Rule
		folded.IDs = maps.Clone(c.Rule.IDs)
		folded.IDs[name] = config.IDCheck{Collated: true}
		source, err := w.db.Inspect(ctx, backend.Unlimited{}, folded)
		if _, isUnfit := errors.AsType[*backend.RuleError](err); isUnfit {
			continue
		}
		if err != nil {
			return err
		}
		c.Rule, c.source = folded, source
	}
	return nil
}

// studyClient looks for the rows' text in the samples, which have the rule's IDs.
func (w *drafter) studyClient(ctx context.Context, c *clientDraft, samples []sample) error {
	evidence, err := c.readEvidence(ctx, samples)
	if err != nil {
		return err
	}
	c.null, c.values, c.evidence, c.orphans = nil, nil, nil, 0
	if null, isShared := opaque.SharedNull(evidence); isShared && c.hasID() {
		c.null = &null
	}
	for i, s := range samples {
		if isNull(s.value) || (c.null != nil && string(s.value) == c.null.Reply) {
			continue
		}
		c.values, c.evidence = append(c.values, s), append(c.evidence, evidence[i])
		if !evidence[i].HasRow {
			c.orphans++
		}
		if !c.hasID() {
			c.listed = max(c.listed, opaque.CountRows(s.value, evidence[i].Rows))
		}
	}
	c.sampled, c.form, c.trace = len(samples), formOf(config.String, c.values), opaque.Follow(c.evidence)
	return nil
}

func (c *clientDraft) readEvidence(ctx context.Context, samples []sample) ([]opaque.Sample, error) {
	withRow, maxRows := samples, maxFirstRows
	if c.hasID() {
		var err error
		if withRow, _, err = splitByRow(ctx, c.source, samples); err != nil {
			return nil, err
		}
		maxRows = maxRowsPerKey
	}
	rowsByID := map[string][]infer.Row{}
	for _, s := range withRow {
		if _, isRead := rowsByID[idText(s)]; isRead {
			continue
		}
		request := catalog.RowRequest{ID: s.id, MaxRows: maxRows, MaxBytes: min(maxRowBytes, maxSampleBytes/len(samples))}
		rows, _, err := c.source.ReadRows(ctx, backend.Unlimited{}, request)
		if err != nil {
			return nil, err
		}
		rowsByID[idText(s)], c.firstRows = rows, len(rows)
	}
	evidence := make([]opaque.Sample, len(samples))
	for i, s := range samples {
		rows, hasRow := rowsByID[idText(s)]
		evidence[i] = opaque.Sample{Key: s.key, ID: idText(s), Value: s.value, HasRow: hasRow, Rows: rows}
	}
	return evidence, nil
}

func idText(s sample) string { return fmt.Sprintf("%q", s.id) }

func (c *clientDraft) hasID() bool { return len(c.Rule.IDNames()) > 0 }

func (c *clientDraft) hasRows() bool { return len(c.values) > c.orphans }

// holdsRows reports whether most of the values that can be searched hold text of their own rows.
func (c *clientDraft) holdsRows() bool {
	return 2*c.trace.Found > len(c.values)-c.trace.Hidden && c.trace.IsTelling()
}

// isList reports whether a key without an ID holds several rows.
func (c *clientDraft) isList() bool { return c.listed > 1 }

func (c *clientDraft) isCompressed() bool { return 2*c.trace.Hidden > len(c.values) }

// whyNoCache says why a change to a row must not delete the keys, or is empty.
func (c *clientDraft) whyNoCache() string { return whyNoCacheOf(&c.Rule, c.values) }

// complete studies more of the keys than a trial does, and gives the rule its patterns and its TTL.
// It makes sure to sample keys that have no row, since those show the application's null.
func (w *drafter) complete(ctx context.Context, c *clientDraft, keys []sample) error {
	with, without, err := spreadByRow(ctx, &c.Rule, c.source, withIDs(&c.Rule, c.source.Shape(), keys))
	if err != nil {
		return err
	}
	found, err := sortByType(ctx, w.server, w.redisDB, slices.Concat(with, without))
	if err != nil {
		return err
	}
	samples, err := takeSamples(ctx, w.server, &c.Rule, found[config.String])
	if err != nil {
		return err
	}
	if err := w.studyClient(ctx, c, samples); err != nil {
		return err
	}
	c.narrowPlaceholders(samples)
	c.inferTTL()
	return nil
}

// narrowPlaceholders keeps the application's other keys out of the rule.
func (c *clientDraft) narrowPlaceholders(samples []sample) {
	integers := c.source.Shape().Integers(&c.Rule)
	for place, name := range c.Rule.Key.Names() {
		var texts []string
		for _, s := range samples {
			parts, _ := c.Rule.Key.Split([]byte(s.key), nil)
			texts = append(texts, string(parts[place]))
		}
		check := c.Rule.IDs[name]
		switch {
		case check.Free:
			check.Pattern = regexp.MustCompile(freePattern(texts))
		case integers[place], check.Format != "":
			continue
		default:
			check.Pattern = regexp.MustCompile(segmentPattern(texts))
		}
		c.Rule.IDs[name] = check
	}
}

func (c *clientDraft) inferTTL() {
	var longest time.Duration
	for _, s := range c.values {
		longest = max(longest, s.ttl)
	}
	c.TTLBasis = "the default; the cached keys never expire, which stays so"
	if longest > 0 {
		c.Rule.TTL, c.TTLBasis = infer.RoundUp(longest), "the longest time left on a cached key, rounded up; each SET still gives its own"
	}
}

// draftComputed writes a rule with fill: client for a table and a key pattern. It returns nil if the cached values do
// not call for one. loaded is the rule that Levee could fill, or nil if there is none.
func (w *drafter) draftComputed(ctx context.Context, table, key string, loaded *draft) (*clientDraft, error) {
	free, err := w.nonColumns(ctx, table, key)
	if err != nil || (loaded == nil && free == nil) {
		return nil, nil // the other draft has failed for the same reason
	}
	c, err := w.beginClient(ctx, table, key, free)
	if err != nil {
		return nil, err
	}
	if c.found, _, err = takeSurvey(ctx, w.server, &c.Rule, c.source.Shape()); err != nil {
		return nil, err
	}
	keys := sortedByKey(c.found[config.String])
	if err := w.fitIDs(ctx, c, first(maxSamples, keys)); err != nil {
		return nil, err
	}
	if err := w.complete(ctx, c, keys); err != nil {
		return nil, err
	}
	isOnlyChoice := c.form != "" || (free != nil && c.hasID())
	isCalledFor := isOnlyChoice || c.holdsRows() || c.listed > 0
	if !c.hasRows() || c.hasMisspeltID() || !isCalledFor {
		return nil, nil
	}
	switch why := c.whyNoCache(); {
	case why == "":
		c.loaded = loaded
		return c, w.findAlsoReads(ctx, c)
	case isOnlyChoice:
		return nil, fmt.Errorf("key: %s, and a change to a row would delete them; if they are a cache, write the rule yourself, with fill: client", lowerFirst(why))
	}
	return nil, nil
}

// nonColumns returns the placeholders for which the table has no column.
func (w *drafter) nonColumns(ctx context.Context, table, key string) ([]string, error) {
	rule, err := w.bareRule(table, key)
	if err != nil {
		return nil, err
	}
	whole, err := w.bareRule(table, "all")
	if err != nil {
		return nil, err
	}
	t, err := w.db.TableOf(ctx, backend.Unlimited{}, whole)
	var free []string
	for _, name := range rule.Key.Names() {
		if t.Column(name).Name == "" {
			free = append(free, name)
		}
	}
	return free, err
}

// hasMisspeltID reports whether the key names no column, although it has what looks like a row's ID.
func (c *clientDraft) hasMisspeltID() bool {
	if c.hasID() {
		return false
	}
	parts, _ := c.Rule.Key.Split([]byte(c.values[0].key), nil)
	isID := slices.ContainsFunc(parts, func(part []byte) bool { return backend.IsInteger(part) || backend.IsUUID(part) })
	return isID && !c.isList()
}

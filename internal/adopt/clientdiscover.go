package adopt

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend/catalog"
	"levee/guard/table"
	"levee/internal/adopt/infer"
)

// adoptComputed adds a rule with fill: client, if the shape's values are evidently computed from a table's rows.
func (v *discovery) adoptComputed(ctx context.Context, shape keyShape) (verdict, error) {
	s, obstacle, err := v.sample(ctx, v.withoutVersions(shape))
	if s == nil || !s.kind.IsString() {
		return obstacle, err
	}
	if why := whyOwnData(s.values); why != "" {
		return vaguely("%s, which are no cache.", why), nil
	}
	fitting, looked, err := v.fittingTables(ctx, s)
	if err != nil {
		return verdict{}, err
	}
	if fitting == nil {
		return v.whyNoTable(ctx, s, looked), nil
	}
	best := slices.MaxFunc(fitting, compareFits)
	if doubt := best.doubt(); doubt != "" {
		return best.comesNear(doubt), nil
	}
	for _, other := range fitting {
		if other.Rule.Table != best.Rule.Table && other.doubt() == "" && !slices.Contains(best.otherTables, other.Rule.Table) {
			best.otherTables = append(best.otherTables, other.Rule.Table)
		}
	}
	if err := v.complete(ctx, best, s.shape.keys); err != nil {
		return best.comesNear("could not be read: " + explain(err)), ctx.Err()
	}
	if why := best.whyNoCache(); why != "" {
		return verdict{settled, fmt.Sprintf("Table %s has the rows. %s, and a change to a row would delete them.", best.Rule.Table, why)}, nil
	}
	if err := v.findAlsoReads(ctx, best); err != nil {
		return best.comesNear("has foreign keys that could not be read: " + explain(err)), ctx.Err()
	}
	if trial, _, err := v.try(ctx, best.Rule.Key.String(), best.Rule.Table, s.kind, s.samples); err == nil && best.form == "" {
		best.loaded = trial
	}
	return v.adopt(best, best.draft), nil
}

// withoutVersions makes literal text of each number that all keys share, as in myapp:1:shop:7. It keeps
// one that ends the key or follows a table's name, since that may be the one ID that is cached.
func (v *discovery) withoutVersions(shape keyShape) keyShape {
	for place := len(shape.slots) - 1; place >= 0 && len(shape.keys) > 0; place-- {
		endsKey := place == len(shape.slots)-1 && shape.literals[place+1] == ""
		followsTable := slices.ContainsFunc(v.tables, func(t catalog.Table) bool { return endsWithName(shape.literals[place], t.Name) })
		precedesID := slices.ContainsFunc(v.tables, func(t catalog.Table) bool {
			return place+1 < len(shape.slots) && endsWithName(shape.literals[place+1], t.Name)
		})
		if shape.slots[place] == numberSlot && shape.isConstant(place) && !endsKey && (!followsTable || precedesID) {
			shape = shape.withText(place, shape.keys[0].id[place], shape.keys)
		}
	}
	return shape
}

var nameEnding = regexp.MustCompile(`^(e?s|ies|y)?(by)?(id|pk|uuid)?$`)

// endsWithName reports whether the last word of some text is a table's name, as in cache:shops/ and shopById::.
func endsWithName(text, table string) bool {
	letters := infer.Fold(unfitForName.ReplaceAllString(strings.ReplaceAll(ownPart(text), ".", ""), ""))
	return slices.ContainsFunc([]string{stem(table), model(table)}, func(name string) bool {
		at := strings.LastIndex(letters, name)
		return at >= 0 && nameEnding.MatchString(letters[at+len(name):])
	})
}

// A clientCandidate is a candidate whose columns include the names of free placeholders.
type clientCandidate struct {
	candidate
	free []string
}

// clientCandidates is candidates for each choice of the slots that are free.
func (v *discovery) clientCandidates(s *shapeSample) (found []clientCandidate) {
	fields := fieldsWithin(v.tables, s.values[0].value)
	for _, parts := range freeChoices(s.shape) {
		var slots []slotKind
		for place, part := range parts {
			if part == "" {
				slots = append(slots, s.shape.slots[place])
			}
		}
		for _, c := range candidates(v.tables, s.shape, slots, fields) {
			if slots != nil || mentions(ownPart(s.shape.String()), c.table) {
				found = append(found, withFreeParts(c, parts))
			}
		}
	}
	slices.SortStableFunc(found, func(a, b clientCandidate) int { return b.score - a.score })
	return found
}

// unknownPart names a free placeholder that holds a hash or a token.
const unknownPart = "variant"

// freeChoices returns the ways in which slots may be free, those with the fewest first. Each has a name for each
// free slot, and "" for the others. Words are never free, since narrower shapes keep them apart.
func freeChoices(shape keyShape) [][]string {
	choices := [][]string{make([]string, len(shape.slots))}
	for place, kind := range shape.slots {
		texts := shape.textsAt(place)
		part, isEvident := evidentPart(texts)
		if !isEvident && len(shape.slots) > 1 && (kind == uuidSlot || looksLikeID.MatchString(texts[0])) {
			part.name = unknownPart
		}
		if part.name == "" {
			continue
		}
		for _, choice := range slices.Clone(choices) {
			choice = slices.Clone(choice)
			choice[place] = part.name
			choices = append(choices, choice)
		}
	}
	return choices
}

func withFreeParts(c candidate, parts []string) clientCandidate {
	full := clientCandidate{candidate: candidate{table: c.table, score: c.score}}
	columns := c.columns
	for place, name := range parts {
		if name == "" {
			name, columns = columns[0], columns[1:]
		} else {
			if slices.Contains(c.columns, name) || slices.Contains(full.free, name) {
				name += strconv.Itoa(place + 1)
			}
			full.free = append(full.free, name)
		}
		full.columns = append(full.columns, name)
	}
	return full
}

// fittingTables returns a draft for each likely table that has something in common with the values, the likeliest first.
func (v *discovery) fittingTables(ctx context.Context, s *shapeSample) (fitting []*clientDraft, looked search, err error) {
	likeliest := v.clientCandidates(s)
	if len(likeliest) > 0 {
		v.shapesLeft--
	}
	looked.untried = max(0, len(likeliest)-maxCandidates)
	for _, next := range first(maxCandidates, likeliest) {
		c, err := v.tryClient(ctx, s, next)
		if err := ctx.Err(); err != nil {
			return nil, looked, err
		}
		if err == nil && !c.hasID() && len(s.shape.slots) > 0 && !c.isList() {
			continue // the slots are IDs after all
		}
		looked.add(next.table, err == nil && c.hasRows(), err)
		if err == nil && c.fits() {
			fitting = append(fitting, c)
		}
		if !time.Now().Before(v.deadline) {
			break
		}
	}
	return fitting, looked, nil
}

func (v *discovery) tryClient(ctx context.Context, s *shapeSample, next clientCandidate) (*clientDraft, error) {
	c, err := v.beginClient(ctx, next.table, s.shape.pattern(next.columns), next.free)
	if err != nil {
		return nil, err
	}
	samples := withIDs(&c.Rule, c.source.Shape(), s.samples)
	if err := v.fitIDs(ctx, c, samples); err != nil {
		return nil, err
	}
	return c, v.studyClient(ctx, c, samples)
}

// fits reports whether the values have more in common with the table than its IDs.
func (c *clientDraft) fits() bool {
	if !c.hasID() {
		return c.isList()
	}
	return c.hasRows() && (c.holdsRows() || (c.isCompressed() && c.isNamed()))
}

// compareFits prefers a table beyond doubt, then a key that names its row, and then a table that the key names.
func compareFits(a, b *clientDraft) int {
	by := func(is func(*clientDraft) bool) int {
		return len(filter([]*clientDraft{a}, is)) - len(filter([]*clientDraft{b}, is))
	}
	return cmp.Or(by(func(c *clientDraft) bool { return c.doubt() == "" }), by((*clientDraft).hasID), by((*clientDraft).isNamed), a.trace.Found-b.trace.Found)
}

func (c *clientDraft) isNamed() bool {
	return mentions(ownPart(c.Rule.Key.Prefix())+c.Rule.Key.Suffix(), c.Rule.Table)
}

// doubt says why discovery does not write the rule unasked, as a phrase that follows "but". It is empty if it does.
func (c *clientDraft) doubt() string {
	key := &c.Rule.Key
	isText := table.HasTextID(c.source.Shape())
	switch {
	case c.hasUnknownPart():
		return "a part of the key is no column, and may be a token rather than a variant of the row"
	case !c.hasID() && 2*c.listed <= c.firstRows:
		return fmt.Sprintf("the key names no row, and a value holds text of only %d of its first %s", c.listed, count(c.firstRows, "row"))
	case !c.hasID():
		return ""
	case isText && !c.isNamed() && (c.orphans > 0 || ownPart(key.Prefix()) == ""):
		return "the pattern would also take the application's other keys"
	case c.holdsRows() && !c.isNamed() && len(c.trace.Columns) < 2:
		return "the key does not name it, and the values hold the text of only one column"
	case c.holdsRows():
		return ""
	case !endsWithName(key.Prefix(), c.Rule.Table) || unfitForName.ReplaceAllString(key.Suffix(), "") != "":
		return "the values are compressed, and the key says more than the table's name"
	case 10*c.orphans > len(c.values):
		return fmt.Sprintf("the values are compressed, and %d of %s have no row", c.orphans, count(len(c.values), "sampled key"))
	case slices.ContainsFunc(c.values, func(s sample) bool { return s.ttl < 0 }):
		return "the values are compressed and never expire, so they may be no cache"
	}
	return ""
}

func (c *clientDraft) hasUnknownPart() bool {
	return slices.ContainsFunc(c.Rule.Key.Names(), func(name string) bool { return c.Rule.IDs[name].Free && strings.HasPrefix(name, unknownPart) })
}

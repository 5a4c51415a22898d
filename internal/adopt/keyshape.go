package adopt

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
)

// A slot is a placeholder that has no name yet. A slotKind says what the keys have there.
type slotKind int

const (
	noSlot slotKind = iota
	numberSlot
	uuidSlot
	textSlot
)

// A keyShape is a key pattern whose placeholders have no names yet.
type keyShape struct {
	// literals has the text before, between and after the slots.
	literals []string
	slots    []slotKind
	// Each key's id has its text for each slot.
	keys []sample
}

// maxLiterals is the most different words at one place in the keys that still count as literal text.
// Any more are taken for IDs.
const maxLiterals = 20

// groupKeys returns the shapes of keys, the commonest first.
func groupKeys(keys []sample) []keyShape {
	root := keyShape{literals: []string{""}, keys: sortedByKey(keys)}
	return commonestFirst(root.grow())
}

func commonestFirst(shapes []keyShape) []keyShape {
	slices.SortStableFunc(shapes, func(a, b keyShape) int {
		return cmp.Or(len(b.keys)-len(a.keys), strings.Compare(a.String(), b.String()))
	})
	return shapes
}

// A step is the next segment of a key, and the separators after it.
type step struct {
	slot               slotKind
	literal, separator string
}

var (
	nextSegment = regexp.MustCompile(`^([^:#/|{}]*)([:#/|{}]*)`)
	// looksLikeID matches addresses, hashes and tokens.
	looksLikeID = regexp.MustCompile(`.@.|(\d+\.){3}\d|\d[A-Za-z]+\d|\d{6}|([A-Z]{2,}[a-z].*){2}`)
	// djangoPrefix is an empty KEY_PREFIX and the cache's version.
	djangoPrefix = regexp.MustCompile(`^:\d+:`)
)

// grow returns the shapes of keys that all start as s does.
func (s keyShape) grow() (shapes []keyShape) {
	var ended []sample
	byStep := map[step][]sample{}
	for _, k := range s.keys {
		if rest := s.restOf(k); rest == "" {
			ended = append(ended, k)
		} else {
			next := stepAt(rest, rest == k.key)
			byStep[next] = append(byStep[next], k)
		}
	}
	if ended != nil {
		shapes = append(shapes, keyShape{s.literals, s.slots, ended})
	}
	s.mergeIDs(byStep)
	for next, keys := range byStep {
		shapes = append(shapes, s.after(next, keys).grow()...)
	}
	return shapes
}

func (s keyShape) restOf(k sample) string {
	taken := 0
	for _, text := range slices.Concat(s.literals, k.id) {
		taken += len(text)
	}
	return k.key[taken:]
}

func stepAt(rest string, isStart bool) step {
	if prefix := djangoPrefix.FindString(rest); isStart && prefix != "" {
		return step{separator: prefix}
	}
	match := nextSegment.FindStringSubmatch(rest)
	switch segment, separator := match[1], match[2]; {
	case backend.IsInteger([]byte(segment)):
		return step{slot: numberSlot, separator: separator}
	case backend.IsUUID([]byte(segment)):
		return step{slot: uuidSlot, separator: separator}
	case looksLikeID.MatchString(segment), isLocale(segment), isDate.MatchString(segment):
		return step{slot: textSlot, separator: separator}
	default:
		return step{literal: segment, separator: separator}
	}
}

// mergeIDs turns into one slot the literals that are probably IDs. Of the literals that few keys have, these are:
//   - the last segment of a key that has no slot yet, as in user:alice
//   - a literal of just one key, if another such key has the same ending, as in alice:cart and bob:cart
//   - all of them, if there are more than maxLiterals
func (s keyShape) mergeIDs(byStep map[step][]sample) {
	isSmall := func(next step) bool {
		return next.literal != "" && len(byStep[next]) <= max(maxLiterals, len(s.keys)/1000)
	}
	endOf := func(next step) string { return s.restOf(byStep[next][0])[len(next.literal):] }
	steps := slices.DeleteFunc(slices.Collect(maps.Keys(byStep)), func(next step) bool { return !isSmall(next) })
	ends := map[string]int{}
	for _, next := range steps {
		if len(byStep[next]) == 1 && !strings.ContainsAny(endOf(next), "0123456789") {
			ends[endOf(next)]++
		}
	}
	for _, next := range steps {
		endsFixedKey := next.separator == "" && s.slots == nil
		if endsFixedKey || (len(byStep[next]) == 1 && ends[endOf(next)] > 1) || len(steps) > maxLiterals {
			slot := step{slot: textSlot, separator: next.separator}
			byStep[slot] = append(byStep[slot], byStep[next]...)
			delete(byStep, next)
		}
	}
}

func (s keyShape) after(next step, keys []sample) keyShape {
	grown := keyShape{slices.Clone(s.literals), slices.Clone(s.slots), keys}
	if next.slot != noSlot {
		grown.literals, grown.slots = append(grown.literals, ""), append(grown.slots, next.slot)
		for i, k := range keys {
			keys[i].id = append(slices.Clip(k.id), nextSegment.FindStringSubmatch(s.restOf(k))[1])
		}
	}
	grown.literals[len(grown.slots)] += next.literal + next.separator
	return grown
}

var trailingNumber = regexp.MustCompile(`^(.*?\D)(0|[1-9]\d*)$`)

// narrower returns the shapes in which less varies: shop_{} and the fixed keys for {}, or
// v:2:shop:{} for v:{}:shop:{}. It leaves out a split that would make very many shapes,
// and a shape whose text would reveal one key's token.
func (s keyShape) narrower() (shapes []keyShape) {
	place := slices.IndexFunc(s.slots, func(kind slotKind) bool { return kind == textSlot })
	for i := 0; place < 0 && i < len(s.slots) && len(s.slots) > 1; i++ {
		if s.isConstant(i) {
			place = i
		}
	}
	if place < 0 {
		return nil
	}
	byStem, byText := map[string][]sample{}, map[string][]sample{}
	for _, k := range s.keys {
		if match := trailingNumber.FindStringSubmatch(k.id[place]); match != nil && s.slots[place] == textSlot {
			byStem[match[1]] = append(byStem[match[1]], k)
		} else {
			byText[k.id[place]] = append(byText[k.id[place]], k)
		}
	}
	for stem, keys := range byStem {
		if (len(byStem) <= maxLiterals || len(keys) > maxLiterals) && (len(keys) > 1 || !looksLikeID.MatchString(keys[0].id[place])) {
			shapes = append(shapes, s.withStem(place, stem, keys))
		}
		if len(keys) == 1 {
			byText[keys[0].id[place]] = keys
		}
	}
	for text, keys := range byText {
		if len(keys) > 1 || (len(byText) <= maxLiterals && !looksLikeID.MatchString(text)) {
			shapes = append(shapes, s.withText(place, text, keys))
		}
	}
	return commonestFirst(shapes)
}

func (s keyShape) isConstant(place int) bool {
	return !slices.ContainsFunc(s.keys, func(k sample) bool { return k.id[place] != s.keys[0].id[place] })
}

// textsAt returns what the keys have in a slot.
func (s keyShape) textsAt(place int) (texts []string) {
	for _, k := range s.keys {
		texts = append(texts, k.id[place])
	}
	return texts
}

// withStem moves a slot's common prefix into the literal text, and keeps the number after it as the slot.
func (s keyShape) withStem(place int, stem string, keys []sample) keyShape {
	narrow := keyShape{literals: slices.Clone(s.literals), slots: slices.Clone(s.slots)}
	narrow.literals[place], narrow.slots[place] = s.literals[place]+stem, numberSlot
	for _, k := range keys {
		k.id = slices.Replace(slices.Clone(k.id), place, place+1, k.id[place][len(stem):])
		narrow.keys = append(narrow.keys, k)
	}
	return narrow
}

// withText puts text in the place of a slot.
func (s keyShape) withText(place int, text string, keys []sample) keyShape {
	narrow := keyShape{
		literals: slices.Replace(slices.Clone(s.literals), place, place+2, s.literals[place]+text+s.literals[place+1]),
		slots:    slices.Delete(slices.Clone(s.slots), place, place+1),
	}
	for _, k := range keys {
		k.id = slices.Delete(slices.Clone(k.id), place, place+1)
		narrow.keys = append(narrow.keys, k)
	}
	return narrow
}

// String has a * for each slot.
func (s keyShape) String() string { return strings.Join(s.literals, "*") }

// pattern returns a rule's key, with a column for each slot.
func (s keyShape) pattern(columns []string) string {
	escape := strings.NewReplacer("{", "{{", "}", "}}").Replace
	key := escape(s.literals[0])
	for i, column := range columns {
		key += "{" + column + "}" + escape(s.literals[i+1])
	}
	return key
}

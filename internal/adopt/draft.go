package adopt

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"levee/backend/catalog"
	"levee/config"
	"levee/internal/adopt/infer"
)

// A draft is a rule that levee init is writing, with the evidence for the comments around it.
type draft struct {
	infer.Finding

	table catalog.Table
	// source reads all columns that do not look secret.
	source     catalog.Source
	found      survey
	sawAllKeys bool
	// otherRows describes the keys that stand for a row, and hold another type than the rule's.
	otherRows []string
	// sampled counts the values that were read. compared has those that have a row.
	sampled  int
	compared []sample
	// result is how they compare with what the rule loads. untested is why it could not load them.
	result   comparison
	untested error
}

func (d *draft) rule() *config.Rule { return &d.Rule }

func (d *draft) lines() []string {
	return slices.Concat(d.headLines(), d.idLines(), d.modeLines(), d.rowLines(), d.columnLines(), d.verdictLines(), d.valueLines(), d.ttlLines(), d.absentLines())
}

// headLines says which keys and which table the rule is about.
func (d *draft) headLines() []string {
	r := &d.Rule
	lines := slices.Concat(setting("name", r.Name), setting("key", r.Key.String()), setting("database", r.Database), setting("table", r.Table))
	if r.DB != 0 {
		lines = append(lines, fmt.Sprint("db: ", r.DB))
	}
	if !r.Type.IsString() {
		lines = append(lines, "type: "+string(r.Type))
	}
	return lines
}

func (d *draft) idLines() (lines []string) {
	for _, name := range d.Rule.Key.Names() {
		switch check := d.Rule.IDs[name]; {
		case check.Format != "":
			lines = append(lines, mapKey(name)+": {format: "+string(check.Format)+"}  # "+uuidStorage(check.Format, d.table.Column(name)))
		case check.Free:
			lines = append(lines, mapKey(name)+": {free: true, pattern: "+scalar(check.Pattern.String())+"}  # no column: a change deletes the key under every value of it")
		case check.Collated:
			lines = append(lines, mapKey(name)+": {match: collation, pattern: "+scalar(check.Pattern.String())+"}  # the column ignores case")
		case check.Pattern != nil:
			lines = append(lines, mapKey(name)+": {pattern: "+scalar(check.Pattern.String())+"}  # no other key of the application's may fit")
		}
	}
	return section("ids", lines)
}

// modeLines chooses serve only if it is certain that the application has no key that the rule matches.
func (d *draft) modeLines() []string {
	var lines []string
	switch {
	case d.otherRows != nil:
		lines = comment("Do not serve this rule: it caches rows as a %s, and these keys hold another type.", d.Rule.Type.InRedis())
		lines = append(lines, indent("#   ", d.otherRows)...)
	case d.whyNoCache() != "":
		lines = comment("%s Serve this rule only if the keys are a cache.", d.whyNoCache())
	case d.sampled > 0:
		lines = comment("The application caches these keys already. Shadow changes no reply: it only compares. Change it to serve when the values agree.")
	case len(d.found) > 0:
		lines = comment("Keys of the application's match, though none gave a cached row, so the format and the TTL are the defaults. " +
			"Shadow changes no reply. levee check names the keys.")
	case !d.sawAllKeys:
		lines = comment("No key matched, but Redis has too many to look at all, so the format and the TTL are the defaults. " +
			"Shadow changes no reply. Change it to serve if the application has no such key.")
	default:
		return []string{"# No key matches, so the format and the TTL are the defaults.", "mode: serve"}
	}
	return append(lines, "mode: shadow")
}

// rowLines says which rows a key stands for.
func (d *draft) rowLines() (lines []string) {
	switch deletion := d.SoftDelete; {
	case d.Rule.Where != "":
		lines = []string{"where: " + scalar(d.Rule.Where) + "  # the other rows look deleted, and none of them is cached"}
	case deletion.Cached > 0:
		lines = append(comment("This would hide the rows that look deleted, but the application has cached %d of them.", deletion.Cached), "# where: "+scalar(deletion.Where))
	case deletion.Where != "":
		lines = append(comment("If this tells the rows that are not deleted, take the # away."), "# where: "+scalar(deletion.Where))
	}
	if d.Filters != nil {
		lines = append(lines, comment("The cached rows agree in %.64q, and the rows left out differ. If the application picks them by that, "+
			"write a where, and take out any limit that it does not have.", first(5, d.Filters))...)
	}
	if others := d.OtherOrders; others != nil {
		lines = append(lines, comment("Compare this with the application's SQL, since the samples also fit %.80q.", first(5, others))...)
	}
	lines = append(lines, setting("order_by", d.Rule.OrderBy)...)
	if d.Rule.Limit > 0 {
		lines = append(lines, fmt.Sprintf("limit: %d  # the cached values have no more rows", d.Rule.Limit))
	}
	if d.Rule.Many {
		lines = append(lines, "many: true  # the value is an array of the key's rows")
	}
	return lines
}

func (d *draft) columnLines() []string {
	if d.Rule.Value.Column != "" {
		return nil
	}
	var lines []string
	for _, column := range d.Rule.Columns {
		line := "- " + scalar(column)
		if slices.Contains(d.Guessed, column) {
			line += "  # NULL in every sample, so its form is a guess"
		}
		lines = append(lines, line)
	}
	for _, column := range d.table.ColumnNames() {
		switch line := "# - " + scalar(column); {
		case slices.Contains(d.Rule.Columns, column):
		case slices.Contains(d.Withheld, column):
			lines = append(lines, line+"  # looks secret, but the application caches it")
		case infer.LooksSecret(column):
			lines = append(lines, line+"  # looks secret")
		default:
			lines = append(lines, line+"  # not in the cached values")
		}
	}
	return section("columns", lines)
}

// verdictLines says how near the rule comes to the cached values.
func (d *draft) verdictLines() []string {
	values := count(len(d.compared), "cached value")
	switch {
	case d.compared == nil && d.sampled > 0:
		return comment("No sampled key holds a row of this table, so the format and the TTL are the defaults.")
	case d.compared == nil:
		return nil
	case d.untested != nil:
		return comment("This rule could not be tried on the %s: %s", values, explain(d.untested))
	case d.result.same == len(d.compared):
		return comment("This rule gives %d of the %s compared.", d.result.same, values)
	}
	return slices.Concat(comment("This rule gives %d of the %s compared. In the rest:", d.result.same, values), indent("#   ", d.differences()), d.adviceLines())
}

func (d *draft) differences() (lines []string) {
	const maxLines = 10
	for _, what := range slices.Sorted(maps.Keys(d.result.keysBy)) {
		lines = append(lines, fmt.Sprintf("%s (%s)", what, count(len(d.result.keysBy[what]), "key")))
	}
	if len(lines) > maxLines {
		return append(lines[:maxLines], fmt.Sprintf("and %d more, which levee check lists", len(lines)-maxLines))
	}
	return lines
}

func (d *draft) adviceLines() []string {
	if form := formOf(d.Rule.Type, d.compared); form != "" && d.MatchedColumns == 0 {
		return comment("%s", cannotWrite(d.Rule.Type, form))
	}
	var lines []string
	if d.UnmatchedFields != nil {
		lines = comment("No column gives the fields %.40q. A query in place of columns can compute them, or join them in.", first(10, d.UnmatchedFields))
	}
	if d.Withheld != nil {
		lines = append(lines, comment("The columns %.64q look secret and were not read. If they are safe to cache, take their # away.", d.Withheld)...)
	}
	switch {
	case lines != nil:
		return lines
	case 2*d.result.same >= len(d.compared):
		return comment("Most agree, so these are probably out of date.")
	}
	return comment("Either the cache is out of date, or the application reworks what it reads; a query can do the same. LEVEE.EXPLAIN shows both sides of a key.")
}

func (d *draft) ttlLines() []string {
	lines := []string{"ttl: " + spellDuration(d.Rule.TTL)}
	if d.TTLBasis != "" {
		lines[0] += "  # " + d.TTLBasis
	}
	if d.Rule.Stale == config.Forever {
		lines = append(lines, "stale: forever  # the cached keys never expire: serve the old value during a refresh")
	}
	return lines
}

func (d *draft) absentLines() []string {
	absent := d.Rule.Absent
	switch {
	case !d.Rule.Type.IsString():
		return nil
	case absent.Reply == nil:
		return slices.Concat(comment(`What does nil mean to the application? If it means "no such row", keep null. If it means "ask the database", `+
			`bogus IDs will still reach the database: set a reply that the application reads as "no such row", such as "".`),
			section("absent", []string{"reply: null"}))
	}
	return slices.Concat(comment(`The application caches this reply for IDs with no row, so it takes nil to mean "ask the database". `+
		"Levee answers as it does, which keeps those IDs from the database."),
		section("absent", []string{replyLine(*absent.Reply), "ttl: " + spellDuration(absent.TTL)}))
}

func replyLine(reply string) string {
	if !utf8.ValidString(reply) || printable(reply) != reply {
		return "reply_base64: " + strconv.Quote(base64.StdEncoding.EncodeToString([]byte(reply)))
	}
	return "reply: " + strconv.Quote(plain(reply))
}

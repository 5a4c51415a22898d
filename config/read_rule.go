package config

import (
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"time"
)

// ReservedPrefix starts the keys that Levee keeps for itself.
const ReservedPrefix = "levee:"

// BacklogPrefix starts the reserved keys that queue writes for the database.
const BacklogPrefix = ReservedPrefix + "behind:"

func readRules(s setting, databases []Database) []Rule {
	var rules []Rule
	for _, item := range s.list(`"- name: shop" with the rule's other settings below it`) {
		section := item.section()
		if item.is(scalarNode) || item.is(listNode) {
			continue
		}
		rule := readRule(section)
		if rule.Database != "" && !slices.ContainsFunc(databases, func(d Database) bool { return d.Name == rule.Database }) {
			section.get("database").failf("names none of databases; add it there, or leave this out for the one under mysql or postgres")
		}
		for _, earlier := range rules {
			checkDistinct(section, rule, earlier)
		}
		rules = append(rules, rule)
	}
	return rules
}

// checkDistinct assumes that every placeholder is an integer, which matches the fewest keys. So any
// overlap that it finds is real, whatever the columns' types turn out to be.
func checkDistinct(s *section, rule, earlier Rule) {
	if rule.Name == earlier.Name {
		s.get("name").failf("another rule is named %s; rename one", rule.Name)
	}
	if rule.DB != earlier.DB || rule.Key.text == "" || earlier.Key.text == "" {
		return
	}
	integers := slices.Repeat([]bool{true}, MaxPlaceholders)
	if example, ok := rule.Key.Overlap(earlier.Key, integers, integers); ok {
		s.get("key").failf("overlaps rule %s, as both match %q; give one a different prefix or db", earlier.Name, example)
	}
}

func readRule(s *section) Rule {
	r := Rule{
		Name:        readName(s.get("name")),
		Database:    s.get("database").string(),
		Type:        oneOf(s.get("type"), String, Hash, List, Set, ZSet, Geo),
		Key:         readKey(s.get("key")),
		DB:          s.get("db").int(0, 0),
		Mode:        oneOf(s.get("mode"), ModeServe, ModeShadow, ModeBypass),
		Consistency: oneOf(s.get("consistency"), Eventual, Strong),
		Fill:        oneOf(s.get("fill"), FillLevee, FillClient),
		Table:       s.get("table").required("name the table that has a row for each key"),
		Columns:     readColumns(s.get("columns")),
		Query:       strings.TrimSpace(s.get("query").string()),
		Where:       strings.TrimSpace(s.get("where").string()),
		OrderBy:     strings.TrimSpace(s.get("order_by").string()),
		Limit:       s.get("limit").int(0, 1),
		Page:        s.get("page").string(),
		Many:        s.get("many").bool(false),
		Value:       readValue(s.get("value").section()),
		TTL:         s.get("ttl").duration(30 * time.Minute),
		Jitter:      read(s.get("jitter"), 0.1, parseJitter),
		Absent:      readAbsent(s.get("absent").section()),
		OnError:     oneOf(s.get("on_error"), OnErrorError, OnErrorMiss),
		Write:       oneOf(s.get("write"), WriteAside, WriteThrough, WriteBehind),
		MaxBacklog:  s.get("max_backlog").int(1_000_000, 1),
		Local:       Local{MaxBytes: read(s.get("local").section().get("max_bytes"), 0, parseSize)},
		Index:       readIndex(s.get("index").section()),
	}
	readFreshness(s, &r)
	r.IDs = readIDs(s.get("ids"), r.Key)
	for _, item := range s.get("also_reads").list("[shop_type]") {
		r.AlsoReads = append(r.AlsoReads, readDependency(item, r.KeyColumns()))
	}
	if r.Columns == nil && r.Query == "" && r.Value.Column != "" {
		r.Columns = []string{r.Value.Column}
	}
	readClientFill(s, &r)
	if r.FilledByClient() {
		return r
	}
	checkSelection(s, r)
	readRows(s, &r)
	checkType(s, r)
	if r.Consistency == Strong {
		checkStrong(s, r)
	}
	switch {
	case !r.Write.ReachesTable():
	case r.Query != "" || r.Many:
		s.get("write").failf("needs a value that is one row of the table; use aside with query or many")
	case r.Limit > 0 || len(r.Key.names) == 0 || r.IgnoresCase():
		s.get("write").failf("needs a key that names its row exactly; use aside with limit, match: collation or a key without placeholders")
	case !r.Index.Confirm:
		s.get("write").failf("inserts rows that nobody announces; remove index.confirm: false")
	}
	return r
}

// checkStrong refuses the settings under which a read may get something other than the row.
func checkStrong(s *section, r Rule) {
	refuse := func(setting string) { s.get("consistency").failf("strong cannot stand beside %s; remove one", setting) }
	switch {
	case r.Stale != 0:
		refuse("stale, which serves values past their time")
	case r.Write == WriteBehind:
		refuse("write: behind, which serves values that no row has yet")
	case r.OnError == OnErrorMiss:
		refuse("on_error: miss, which answers nil for a row that may exist")
	case !r.Index.Confirm:
		refuse("index.confirm: false, which hides rows that nobody announces")
	}
}

func readFreshness(s *section, r *Rule) {
	if s.get("stale").string() == "forever" {
		r.Stale = Forever
	} else {
		r.Stale = s.get("stale").durationOrZero(0)
	}
	r.RefreshAhead = s.get("refresh_ahead").durationOrZero(0)
	if r.RefreshAhead > 0 && r.RefreshAhead >= r.TTL {
		s.get("refresh_ahead").failf("must be shorter than ttl, or every read would start a refresh")
	}
	r.Warm = strings.TrimSpace(s.get("warm").string())
}

func readDependency(item setting, placeholders []string) Dependency {
	const fix = "name a table that the query reads"
	if !item.is(mappingNode) {
		return Dependency{Table: item.required(fix)}
	}
	s := item.section()
	d := Dependency{Table: s.get("table").required(fix), Keys: strings.TrimSpace(s.get("keys").string())}
	if columns := s.get("key").section(); columns.written != nil {
		columns.complaint = notAPlaceholder
		for _, name := range placeholders {
			d.Key = append(d.Key, columns.get(name).required("name the table's column that holds this placeholder"))
		}
	}
	if d.Key != nil && d.Keys != "" {
		s.get("keys").failf("cannot stand beside key; keep one")
	}
	return d
}

// checkSelection checks the settings that together say what is cached.
func checkSelection(s *section, r Rule) {
	switch {
	case r.Columns != nil && r.Query != "":
		s.get("query").failf("cannot stand beside columns; keep one")
	case r.Columns == nil && r.Query == "" && s.get("query").empty():
		s.get("columns").failf(`missing; list the columns to cache, such as [id, name], or write "*" for all, or give a query`)
	case r.Value.Column == "":
	case r.Many:
		s.get("many").failf("cannot stand beside value.column, which caches one value of one row; keep one")
	case r.Columns != nil && r.Columns[0] != "*" && !containsFold(r.Columns, r.Value.Column):
		s.get("columns").failf("does not list value.column; add it, or leave columns out")
	}
}

func readName(s setting) string {
	name := s.required("name the rule, for logs and metrics")
	if !isName(name) {
		s.failf("must have only letters, digits, _, - and .")
	}
	return name
}

func readKey(s setting) Pattern {
	key, err := ParsePattern(s.required(`give the pattern of the rule's keys, such as "cache:shop:{id}"`))
	if err != nil {
		s.failf("%v", err)
	} else if strings.HasPrefix(key.Prefix(), ReservedPrefix) {
		s.failf("keys that start with %s are Levee's own; choose another prefix", ReservedPrefix)
	}
	return key
}

func readColumns(s setting) []string {
	if s.is(scalarNode) && s.string() == "*" {
		return []string{"*"}
	}
	var columns []string
	for _, item := range s.list(`[id, name], or "*" for all`) {
		column := item.required("name a column, in quotes if it is called null")
		switch {
		case column == "*" && len(s.children) > 1:
			item.failf(`"*" already means every column; let it stand alone`)
		case containsFold(columns, column):
			item.failf("%s is listed twice; keep one", column)
		}
		columns = append(columns, column)
	}
	return columns
}

// containsFold ignores case, as MySQL does in column names.
func containsFold(columns []string, name string) bool {
	return slices.ContainsFunc(columns, func(column string) bool { return strings.EqualFold(column, name) })
}

const notAPlaceholder = "not a placeholder of the key"

func readIDs(ids setting, key Pattern) map[string]IDCheck {
	if key.text == "" || ids.empty() {
		return nil
	}
	s := ids.section()
	s.complaint = notAPlaceholder
	checks := map[string]IDCheck{}
	for _, name := range key.names {
		if check := readIDCheck(s.get(name).section()); check != (IDCheck{}) {
			checks[name] = check
		}
	}
	return checks
}

func readIDCheck(s *section) IDCheck {
	c := IDCheck{
		Min:      read(s.get("min"), "", parseBound),
		Max:      read(s.get("max"), "", parseBound),
		Pattern:  read(s.get("pattern"), nil, parseAnchored),
		Collated: oneOf(s.get("match"), "exact", "collation") == "collation",
		Format:   oneOf(s.get("format"), "", UUID, SwappedUUID),
		Free:     s.get("free").bool(false),
	}
	if c.Free && (c.Min+c.Max != "" || c.Collated || c.Format != "") {
		s.get("free").failf("has no column, so only pattern can stand beside it")
	}
	low, hasLow := bigInteger(c.Min)
	high, hasHigh := bigInteger(c.Max)
	if hasLow && hasHigh && low.Cmp(high) > 0 {
		s.get("max").failf("is below min, so no ID could pass; raise it")
	}
	return c
}

func readAbsent(s *section) Absent {
	reply, hasReply := s.get("reply").expanded(verbatim)
	a := Absent{TTL: s.get("ttl").durationOrZero(time.Minute), Reply: read(s.get("reply_base64"), nil, parseBase64)}
	if hasReply {
		if a.Reply != nil {
			s.get("reply_base64").failf("cannot stand beside reply; keep one")
		}
		a.Reply = &reply
	}
	return a
}

func parseBase64(text string) (*string, error) {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, errors.New("must be standard base64, padded")
	}
	return new(string(data)), nil
}

func readIndex(s *section) Index {
	x := Index{
		Enabled:   s.get("enabled").bool(true),
		ErrorRate: read(s.get("error_rate"), 0.001, parseErrorRate),
		Rebuild:   s.get("rebuild").duration(time.Hour),
		Filter:    s.get("filter").string(),
		Confirm:   s.get("confirm").bool(true),
	}
	switch {
	case x.Filter != "" && !x.Enabled:
		s.get("filter").failf("has no index to feed; remove it, or remove enabled: false")
	case x.Filter == "" && !x.Confirm:
		s.get("confirm").failf("false would hide new rows; set index.filter, and announce each insert there with BF.ADD")
	}
	return x
}

package config

// defaultMaxRows is the default of max_rows for a list, set, zset or geo, and for a hash with a field for each row.
const defaultMaxRows = 10_000

// readRows completes and checks the settings that choose a key's rows.
func readRows(s *section, r *Rule) {
	if r.HasElementPerRow() {
		r.MaxRows = max(defaultMaxRows, r.Limit)
	}
	r.MaxRows = s.get("max_rows").int(r.MaxRows, 1)
	for _, name := range []string{"where", "order_by", "limit", "page"} {
		if r.Query != "" && !s.get(name).empty() {
			s.get(name).failf("cannot stand beside query; write it there, or use columns")
		}
	}
	switch {
	case r.Limit > 1 && !r.HasManyRows():
		s.get("limit").failf("allows several rows; add many: true, or a type such as list")
	case r.MaxRows > 0 && r.Limit > r.MaxRows:
		s.get("limit").failf("is above max_rows; raise that")
	case r.Page == "":
	case r.PagePlace() < 0:
		s.get("page").failf("must name a placeholder of the key, without its braces")
	case r.Limit == 0:
		s.get("limit").failf("missing; give the number of rows on a page")
	case r.IDs[r.Page].Min == "0":
		s.get("page").failf("counts from 1, so a page 0 would always be empty; have the application add 1 in the key")
	case r.Pages() < 1 || r.Pages() > MaxPages:
		s.get("page").failf("needs its last number, from 1 to %d, as in ids: {%s: {max: 10}}", MaxPages, r.Page)
	}
	if r.Index.Filter != "" && (r.Page != "" || len(r.Key.names) == 0 || r.IgnoresCase()) {
		s.get("index").failf("filter needs a key that is all exact columns; remove it")
	}
}

// checkType refuses the settings that the rule's type has no use for, or lacks.
func checkType(s *section, r Rule) {
	v, value := r.Value, s.get("value")
	switch {
	case (r.Type == ZSet) != (v.Score != ""):
		value.failf("score goes with type: zset, which needs it to name a column")
	case (r.Type == Geo) != (v.Lon != "") || (r.Type == Geo) != (v.Lat != ""):
		value.failf("lon and lat go with type: geo, which needs both to name a column")
	case r.Type != Hash && v.Field != "":
		value.failf("field goes with type: hash; to rename a column, use fields")
	case r.HasFieldPerColumn() && v.TypeHint != "":
		value.failf("type_hint wraps JSON, which a hash of one row is not; remove it, or add value.field for a field for each row")
	case r.HasFieldPerColumn() && v.Column != "":
		value.failf("column needs value.field in a hash, to name each row's field; for a hash of one row, list the fields in columns")
	}
	if r.Type.IsString() {
		return
	}
	for _, setting := range []struct {
		name  string
		given bool
	}{
		{"many", r.Many}, {"stale", r.Stale > 0}, {"refresh_ahead", r.RefreshAhead > 0}, {"local", r.Local.MaxBytes > 0},
		{"write", r.Write.ReachesTable()}, {"absent.reply", r.Absent.Reply != nil}, {"value.envelope", v.Envelope != Envelope{}},
	} {
		if setting.given {
			s.get("type").failf("%s works only with strings; remove it", setting.name)
		}
	}
}

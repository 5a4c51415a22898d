package config

import "time"

// MissMemory is how long Levee remembers a miss that the application has not answered with a SET.
const MissMemory = 30 * time.Second

// readClientFill reads the settings of fill: client, and refuses those that need Levee to load. Under
// fill: levee it refuses those that only a client's fill has a use for.
func readClientFill(s *section, r *Rule) {
	wait, lag := s.get("fill_wait"), s.get("max_lag")
	fillWait, lagTime := wait.durationOrZero(500*time.Millisecond), lag.durationOrZero(2*time.Second)
	if !r.FilledByClient() {
		for _, given := range []setting{wait, lag} {
			if !given.empty() {
				given.failf("is for values that the application computes; add fill: client, or remove it")
			}
		}
		if r.HasFreePlaceholder() {
			s.get("ids").failf("a free placeholder has no column, so Levee could not load its keys; add fill: client")
		}
		return
	}
	r.FillWait, r.MaxLag = fillWait, lagTime
	if fillWait > MissMemory {
		wait.failf("must be at most %v, after which Levee forgets a miss", MissMemory)
	}
	if r.Columns == nil && r.Query == "" {
		r.Columns = []string{"*"}
	}
	if r.Absent.Reply == nil {
		// Only that reply keeps a bogus ID from the application's own query.
		r.Index.Enabled = false
	}
	refuseLoadSettings(s, r)
}

func refuseLoadSettings(s *section, r *Rule) {
	const computed = "the application computes the value"
	for _, c := range []struct {
		name, why string
		isGiven   bool
	}{
		{"consistency", "strong needs to know which read a value came from, and a SET does not say", r.Consistency == Strong},
		{"stale", "it needs Levee to load a new value; use refresh_ahead", r.Stale != 0},
		{"warm", "it needs Levee to load the values", r.Warm != ""},
		{"write", "Levee cannot turn a value that it does not read into a row", r.Write.ReachesTable()},
		{"type", "Levee cannot tell when the application has finished a hash or a collection", !r.Type.IsString()},
		{"on_error", "Levee loads nothing, so a miss is always nil", !s.get("on_error").empty()},
		{"query", computed + "; list the other tables that it reads under also_reads", r.Query != ""},
		{"value", computed, !s.get("value").empty()},
		{"many", computed, r.Many},
		{"order_by", computed, r.OrderBy != ""},
		{"limit", computed, r.Limit > 0},
		{"max_rows", computed, !s.get("max_rows").empty()},
		{"page", computed + "; make that placeholder free under ids", r.Page != ""},
	} {
		if c.isGiven {
			s.get(c.name).failf("cannot stand beside fill: client, because %s", c.why)
		}
	}
	switch {
	case r.Absent.Reply != nil && len(r.KeyColumns()) == 0:
		s.get("absent").failf("reply needs a key that names a row; remove it")
	case r.Index.Filter != "" && (r.Absent.Reply == nil || r.HasFreePlaceholder()):
		s.get("index").failf("filter needs absent.reply under fill: client, and a key without free placeholders")
	}
}

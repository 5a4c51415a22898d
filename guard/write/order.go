package write

import (
	"slices"
	"strings"
	"time"

	"levee/backend"
)

// stallTime is how long a backlog's first write may keep another backlog waiting
// before it counts as stalled.
const stallTime = 5 * time.Second

// A peerHead is the first waiting write of another rule.
type peerHead struct {
	backend.BacklogHead
	rule, table string
}

// A writeOrder decides whether a write that depends on a foreign key waits for the
// backlogs of other rules. Each rule drains by itself, so without it:
//
//	client: SET orders:1, then SET item:1, which refers to that order
//	item:   drains first, and the database rejects the item
//	orders: drains
//
// A write waits only for earlier ones. So the earliest of all never waits, and no
// cycle of foreign keys can stop the drain.
type writeOrder struct {
	rule string
	// waits has, by rule, the head that was last waited for.
	waits map[string]headWait
	// stalledBy is the rule whose stalled head held back the last write that was judged, or "".
	stalledBy string
}

type headWait struct {
	id    string
	since time.Time
}

// mustWait judges a write that depends on a foreign key between tables, which is
// nil if they are unknown.
func (o *writeOrder) mustWait(write backend.WriteOrder, tables []string, heads []peerHead) bool {
	o.stalledBy = ""
	for _, head := range heads {
		if head.ID == "" || write.Before(head.Order) {
			continue
		}
		waited := o.noteWait(head)
		if waited < stallTime {
			return true
		}
		// Another table matters only through a trigger or a cascade. That is too
		// unlikely to stall this rule for.
		if tables != nil && !slices.ContainsFunc(tables, head.isTable) {
			continue
		}
		// If neither write is known to be the earlier and both wait, the names decide.
		if !head.Order.Before(write) && head.Waits && o.rule < head.rule {
			continue
		}
		o.stalledBy = head.rule
		return true
	}
	return false
}

// noteWait returns the time since head was first waited for.
func (o *writeOrder) noteWait(head peerHead) time.Duration {
	if o.waits[head.rule].id != head.ID {
		o.waits[head.rule] = headWait{id: head.ID, since: time.Now()}
	}
	return time.Since(o.waits[head.rule].since)
}

// isTable ignores the schema, and case as some servers do.
func (h peerHead) isTable(name string) bool {
	return strings.HasSuffix(strings.ToLower("."+h.table), strings.ToLower("."+name))
}

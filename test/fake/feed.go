package fake

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"levee/backend"
	"levee/config"
)

// logHeartbeat is how often an idle stream sends an event.
const logHeartbeat = time.Second

// A Feed is a Database together with the backend.Feed of its commits. Its Calls cover
// End, Follow and Lookup. Each open stream has a goroutine, which closing it ends.
type Feed struct {
	*Calls
	db *Database

	mu      sync.Mutex // guards the rest, and the streams' fields
	server  string
	entries []logEntry
	// purged is the number of entries that can no longer be read.
	purged                        int
	delayed, muted, inTransaction bool
	forwardOnly                   bool
	incompleteTable               string
	// tagSchemes has the TagScheme of each table with a foreign key.
	tagSchemes    map[string]string
	missedChanges []*backend.FeedError
	// missed counts the commits that were replicated and not logged.
	missed  int
	streams []*logStream
	// changed is closed, and replaced, when a stream may have something new to do.
	changed chan struct{}
}

var (
	_ backend.Feed     = (*Feed)(nil)
	_ backend.Database = (*Feed)(nil)
)

// A logEntry is one commit, or a change to a table that cannot be mapped to rows.
type logEntry struct {
	rows          []RowChange
	unmappedTable string
	inserts       bool
	// statement is set for a change that may have fired triggers.
	statement bool
	// isPartial is set within a transaction.
	isPartial bool
}

// NewFeed logs db's commits from now on.
func NewFeed(db *Database) *Feed {
	l := &Feed{Calls: newCalls([]string{"End", "Follow", "Lookup"}), db: db, server: "first", tagSchemes: map[string]string{}, changed: make(chan struct{})}
	db.OnCommit(func(rows []RowChange) { l.Report(rows...) })
	db.onTruncate = func(table string) { l.ReportUnmapped(table, false) }
	return l
}

// Bind implements backend.Database.
func (l *Feed) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Loader, error) {
	return l.db.Bind(ctx, budget, rule)
}

// change runs a step with the mutex held, and then wakes the streams.
func (l *Feed) change(step func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	step()
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Feed) append(entry logEntry) {
	l.change(func() {
		if !l.muted {
			entry.isPartial = l.inTransaction
			l.entries = append(l.entries, entry)
		}
	})
}

// Report logs changes without a commit, as a server does just before one.
func (l *Feed) Report(rows ...RowChange) { l.append(logEntry{rows: rows}) }

// ReportUnmapped logs that any row of a table may have changed, as DDL does.
// inserts says whether there may be new rows too.
func (l *Feed) ReportUnmapped(table string, inserts bool) {
	l.append(logEntry{unmappedTable: table, inserts: inserts})
}

// Unlogged keeps the commits that do makes out of the log, as sql_log_bin=0 does.
func (l *Feed) Unlogged(do func()) {
	l.change(func() { l.muted = true })
	defer l.change(func() { l.muted = false })
	do()
}

// Replicated is Unlogged for commits that the server admits to having left out.
func (l *Feed) Replicated(do func()) {
	l.Unlogged(do)
	l.MissChanges("replicated rows are not logged")
	l.change(func() { l.missed++ })
}

// MissChanges makes the log incomplete for every rule.
func (l *Feed) MissChanges(reason string) {
	l.change(func() { l.missedChanges = []*backend.FeedError{{Reason: reason, Fix: "mend it"}} })
}

// ReportStatement logs a change to no rule's table, whose triggers are not logged.
func (l *Feed) ReportStatement() { l.append(logEntry{statement: true}) }

// InOneTransaction logs the commits that do makes as the events of one. A stream cannot start among them.
func (l *Feed) InOneTransaction(do func()) {
	l.change(func() { l.inTransaction = true })
	do()
	l.change(func() { l.inTransaction = false })
	l.append(logEntry{})
}

// MarkIncomplete has new streams say that a table's inserts are not all logged.
func (l *Feed) MarkIncomplete(table string) { l.change(func() { l.incompleteTable = table }) }

// Delay keeps all events from the streams, until resume is called. End is not delayed.
func (l *Feed) Delay() (resume func()) {
	l.change(func() { l.delayed = true })
	return func() { l.change(func() { l.delayed = false }) }
}

// Break ends the open streams with err.
func (l *Feed) Break(err error) {
	l.change(func() {
		for _, s := range l.streams {
			s.broken, s.err = true, err
		}
	})
}

// Purge leaves no position to start from but the end.
func (l *Feed) Purge() { l.change(func() { l.purged = len(l.entries) }) }

// ForbidRewind makes this a feed whose streams can start only at the end.
func (l *Feed) ForbidRewind() { l.change(func() { l.forwardOnly = true }) }

// CanRewind implements backend.Feed.
func (l *Feed) CanRewind() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.forwardOnly
}

// Reset empties the log, so that its positions start again. Open streams stay where they were.
func (l *Feed) Reset() { l.change(func() { l.entries, l.purged = nil, 0 }) }

// MoveTo has new connections reach another server. The open streams stay as they are.
func (l *Feed) MoveTo(server string) { l.change(func() { l.server = server }) }

// A logPosition has Entries entries before it.
type logPosition struct {
	Server  string `json:"server"`
	Entries int    `json:"entries"`
}

func (p logPosition) SameLog(other backend.Position) bool {
	return p.Server == other.(logPosition).Server
}

func (p logPosition) Before(other backend.Position) bool {
	return p.Entries < other.(logPosition).Entries
}

func (p logPosition) Attrs() []slog.Attr { return []slog.Attr{slog.Int("entries", p.Entries)} }

// ParsePosition implements backend.Feed.
func (l *Feed) ParsePosition(text []byte) (backend.Position, error) {
	var p logPosition
	err := json.Unmarshal(text, &p)
	return p, err
}

// call runs step, with the mutex held, as a method that spends one statement.
func (l *Feed) call(ctx context.Context, budget backend.Budget, method string, step func(end logPosition) error) error {
	if err := budget.Spend(ctx, 1); err != nil {
		return err
	}
	return l.run(ctx, method, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		return step(logPosition{Server: l.server, Entries: len(l.entries)})
	})
}

// End implements backend.Feed.
func (l *Feed) End(ctx context.Context, budget backend.Budget) (position backend.Position, err error) {
	err = l.call(ctx, budget, "End", func(end logPosition) error {
		position = end
		return nil
	})
	return position, err
}

// Coverage implements backend.Feed.
func (l *Feed) Coverage(ctx context.Context, budget backend.Budget, rule config.Rule) (shown backend.Coverage, err error) {
	err = l.call(ctx, budget, "Coverage", func(logPosition) error {
		shown = l.coverage(rule)
		return nil
	})
	return shown, err
}

// coverage needs the mutex.
func (l *Feed) coverage(rule config.Rule) backend.Coverage {
	shown := backend.Coverage{MissedChanges: l.missedChanges, HasInserts: rule.Table != l.incompleteTable && l.missedChanges == nil}
	shown.TagScheme = l.tagSchemes[rule.Table]
	shown.Watched = config.Digest(l.server, shown.TagScheme, fmt.Sprint(shown.Err()))
	return shown
}

// Follow implements backend.Feed.
func (l *Feed) Follow(ctx context.Context, budget backend.Budget, rules []config.Rule, from backend.Position) (backend.Stream, error) {
	s := &logStream{log: l, rules: rules, events: make(chan backend.Event, 64), closed: make(chan struct{})}
	err := l.call(ctx, budget, "Follow", func(end logPosition) error {
		s.start, s.missed = end, l.missed
		for _, rule := range rules {
			s.shown = append(s.shown, l.coverage(rule))
		}
		if from != nil {
			s.start = from.(logPosition)
		}
		if !s.start.SameLog(end) || s.start.Entries < l.purged || end.Before(s.start) {
			return backend.ErrGap
		}
		if l.forwardOnly && s.start.Before(end) {
			return backend.ErrGap
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	l.change(func() { l.streams = append(l.streams, s) })
	go s.run()
	return s, nil
}

type logStream struct {
	log    *Feed
	rules  []config.Rule
	start  logPosition
	shown  []backend.Coverage
	missed int
	events chan backend.Event
	closed chan struct{}

	broken bool
	err    error
}

func (s *logStream) Start() backend.Position { return s.start }

func (s *logStream) Coverage(rule int) backend.Coverage { return s.shown[rule] }

func (s *logStream) Recheck(context.Context, backend.Budget) (unlogged bool, err error) {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	unlogged, s.missed = s.missed != s.log.missed, s.log.missed
	if s.log.coverage(s.rules[0]).Watched != s.shown[0].Watched {
		err = backend.ErrOutdated
	}
	return unlogged, err
}

func (s *logStream) Events() <-chan backend.Event { return s.events }

func (s *logStream) Err() error {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return s.err
}

func (s *logStream) Close() {
	close(s.closed)
	for range s.events {
	}
	s.log.change(func() {
		s.log.streams = slices.DeleteFunc(s.log.streams, func(other *logStream) bool { return other == s })
	})
}

func (s *logStream) run() {
	defer close(s.events)
	heartbeats := time.NewTicker(logHeartbeat)
	defer heartbeats.Stop()
	at, beat := s.start, false
	for {
		event, changed, broken := s.next(at, beat)
		if broken {
			return
		}
		if event == nil {
			select {
			case <-changed:
			case <-heartbeats.C:
				beat = true
			case <-s.closed:
				return
			}
			continue
		}
		select {
		case s.events <- *event:
			at, beat = event.Reached.(logPosition), false
		case <-s.closed:
			return
		}
	}
}

// next returns the event that follows at, or else a channel to wait on.
func (s *logStream) next(at logPosition, beat bool) (event *backend.Event, changed <-chan struct{}, broken bool) {
	l := s.log
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.delayed:
	case at.Entries < len(l.entries):
		entry := l.entries[at.Entries]
		at.Entries++
		event = &backend.Event{Changes: s.changesIn(entry), Reached: at, Resumable: !entry.isPartial}
	case beat:
		event = &backend.Event{Reached: at}
	}
	return event, l.changed, s.broken
}

func (s *logStream) changesIn(entry logEntry) (changes []backend.Change) {
	for i, rule := range s.rules {
		change := backend.Change{Rule: i}
		if entry.unmappedTable == rule.Table {
			change.Unmapped, change.Inserts = "a statement that cannot be mapped", entry.inserts
		}
		if entry.statement {
			change.Unmapped, change.Inserts, change.Suspected = "a statement", true, true
		}
		for _, row := range entry.rows {
			if row.Table != rule.Table {
				change.Lookups = append(change.Lookups, s.log.lookups(rule, row)...)
				continue
			}
			if row.Parent != "" {
				change.Tags = append(change.Tags, row.Parent)
				continue
			}
			change.IDs = append(change.IDs, row.ID)
			if row.Exists && !row.Existed {
				change.Present = append(change.Present, row.ID)
			}
		}
		if change.Unmapped != "" || change.IDs != nil || change.Lookups != nil || change.Tags != nil {
			changes = append(changes, change)
		}
	}
	return changes
}

// lookups has a row of a table in also_reads reach the rule's row of the same ID.
func (l *Feed) lookups(rule config.Rule, row RowChange) (all []backend.Lookup) {
	for _, dependency := range rule.AlsoReads {
		if dependency.Table == row.Table {
			all = append(all, func(ctx context.Context, budget backend.Budget) ([]backend.ID, error) {
				return []backend.ID{row.ID}, l.call(ctx, budget, "Lookup", func(logPosition) error { return nil })
			})
		}
	}
	return all
}

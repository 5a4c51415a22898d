package coherence_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"levee/backend"
	"levee/guard/coherence"
	"levee/test/fake"
)

// A position has N changes before it. N goes on counting when the server restarts.
type position struct{ Server, N int }

func (p position) SameLog(other backend.Position) bool { return p.Server == other.(position).Server }
func (p position) Before(other backend.Position) bool  { return p.N < other.(position).N }
func (position) Attrs() []slog.Attr                    { return nil }

// A keySpace has the keys of one definition of a rule. A change makes a key stale in each definition's.
type keySpace struct{ rule, definition string }

type change struct {
	rule string
	// isUnmapped is set if the feed cannot name the key, and isPartial within a transaction.
	isUnmapped, isPartial bool
	// isCleared has the definitions whose key has since been deleted or swept.
	isCleared map[string]bool
}

// A feed is the model of a database. It implements coherence.Feed.
type feed struct {
	canRewind bool
	server    int
	changes   []change
	// oldest is the first position at which a stream can start.
	oldest int
}

func (f *feed) CanRewind() bool { return f.canRewind }

func (*feed) ParsePosition(text []byte) (backend.Position, error) {
	var p position
	err := json.Unmarshal(text, &p)
	return p, err
}

func (f *feed) end() position { return position{f.server, len(f.changes)} }

func (f *feed) commit(c change) {
	c.isCleared = map[string]bool{}
	f.changes = append(f.changes, c)
}

func (f *feed) canStartAt(p position) bool {
	return p.Server == f.server && p.N >= f.oldest && (f.canRewind || p == f.end())
}

// firstStale returns the first change from the range that has left a stale key, or -1.
func (f *feed) firstStale(space keySpace, from, to int) int {
	for n := from; n < to; n++ {
		if c := f.changes[n]; c.rule == space.rule && !c.isCleared[space.definition] {
			return n
		}
	}
	return -1
}

// never stands for something that has not happened.
const never = -1

// A rule is an instance's driver of one coherence.Rule.
type rule struct {
	keySpace
	state coherence.Rule
	watch *coherence.Watch

	isTrusted, isAssigned bool
	// sweptFrom is the number of changes there were when the running sweep began, and verifiedAt
	// when a reader had the keys compared.
	sweptFrom, verifiedAt int
}

func newRule(name, definition string) *rule {
	return &rule{keySpace: keySpace{name, definition}, sweptFrom: never, verifiedAt: never}
}

func (r *rule) isStrong() bool { return r.rule == "strong" }

func (r *rule) carryOut() {
	output := r.state.TakeOutput()
	r.isTrusted, r.isAssigned = output.IsTrusted, r.isAssigned || output.Sweep
	if output.Reverify || output.IsTrusted {
		r.verifiedAt = never
	}
}

// An instance does what packages follow and sweep do, one step at a time.
type instance struct {
	feed    *feed
	redis   *fake.Cache
	machine *coherence.Machine
	rules   []*rule
	lead    *coherence.Lead

	// read is where the stream is. It is nil while none is open.
	read   *position
	cursor coherence.Cursor
	// saved is how far the last checkpoint that the instance has seen goes.
	saved int
	// beat is nil unless a heartbeat is under way.
	beat *beat
}

type beat struct {
	*coherence.Beat
	message backend.Heartbeat
	// reply is nil until Redis has run the message.
	reply *backend.BeatReply
}

func (in *instance) setRules(rules ...*rule) {
	in.rules, in.lead, in.read, in.saved = rules, coherence.NewLead("feed", in.feed), nil, 0
	for _, r := range rules {
		r.watch = in.lead.Watch(&r.state)
	}
}

// isClaiming is true while the follower waits for Redis, and so does nothing else.
func (in *instance) isClaiming() bool { return in.beat != nil && in.beat.message.Claim != nil }

// open takes two calls if there is a gap, so that other steps can come between.
func (in *instance) open() {
	at := in.feed.end()
	if in.cursor.Resume != nil {
		at = in.cursor.Resume.(position)
	}
	if !in.feed.canStartAt(at) {
		in.cursor = coherence.Cursor{}
		for _, r := range in.rules {
			r.watch.OnGap("a gap")
		}
		return
	}
	in.read, in.cursor = &at, coherence.Cursor{Resume: at}
	for _, r := range in.rules {
		r.watch.OnOpen(at, fmt.Sprint(r.keySpace, at.Server), 0)
	}
}

func (in *instance) readChange(isDeleteRefused bool) {
	if in.read.N == len(in.feed.changes) {
		return
	}
	c := in.feed.changes[in.read.N]
	in.read.N++
	for _, r := range in.rules {
		switch {
		case r.rule != c.rule:
		case c.isUnmapped:
			r.state.Request(backend.UrgentSweep, "an unmapped change")
		case !r.isStrong() && !r.watch.ShouldInvalidate():
		case isDeleteRefused:
			r.watch.OnFailedDelete(*in.read)
		default:
			c.isCleared[r.definition] = true
		}
	}
	in.cursor.IsPastResume = true
	if !c.isPartial {
		in.cursor = coherence.Cursor{Resume: *in.read}
	}
}

func (in *instance) beginBeat(claim *backend.LeadClaim) {
	var members []coherence.Member
	for _, r := range in.rules {
		members = append(members, coherence.Member{Name: r.rule, Definition: r.definition, Rule: &r.state, CanSweep: true, HasFeed: true})
	}
	in.beat = &beat{Beat: in.machine.NewBeat(members, claim)}
	in.beat.message = in.beat.Message()
}

func (in *instance) dropBeat() {
	if in.isClaiming() && in.beat.message.Claim.TTL > 0 {
		in.lead.OnFailure(in.cursor.Resume)
	}
	in.beat = nil
}

func (in *instance) takeReply() {
	b := in.beat
	b.OnReply(*b.reply)
	if b.reply.IsRefused {
		b.message, b.reply = b.Message(), nil
		return
	}
	in.beat = nil
	if b.message.Claim == nil || b.message.Claim.TTL == 0 {
		return
	}
	reply := coherence.Reply{Claim: b.message.Claim, LeadRecord: b.reply.Lead, Now: time.Now()}
	if in.lead.NeedsEnd(in.cursor, reply) {
		reply.End = in.feed.end()
	}
	if to := in.lead.OnReply(in.cursor, reply); to != nil {
		in.read, in.cursor = nil, coherence.Cursor{Resume: to}
	}
	var saved struct{ Position position }
	if json.Unmarshal([]byte(reply.Saved), &saved) == nil {
		in.saved = saved.Position.N
	}
}

// sweep begins a sweep, or ends the one that is running.
func (in *instance) sweep(r *rule) {
	if r.sweptFrom == never {
		if r.isAssigned && r.state.BeginSweep() {
			r.sweptFrom = len(in.feed.changes)
		}
		r.isAssigned = false
		return
	}
	for _, c := range in.feed.changes[:r.sweptFrom] {
		c.isCleared[r.definition] = c.isCleared[r.definition] || c.rule == r.rule
	}
	r.sweptFrom = never
	r.state.FinishSweep()
}

// answersFor returns the number of changes that the instance takes to be invalidated or swept.
func (in *instance) answersFor(r *rule) int {
	deletesAll := r.watch.ShouldInvalidate() || (r.isStrong() && r.watch.IsCaughtUp())
	if in.read != nil && deletesAll {
		return max(in.saved, in.read.N)
	}
	return in.saved
}

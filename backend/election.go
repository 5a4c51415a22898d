package backend

import (
	"context"
	"time"
)

// An Elector gives a job to one instance at a time. That instance keeps the job by claiming it
// again before the claim expires.
type Elector interface {
	// TakeTurn claims or renews a job for ttl, unless another instance has it.
	TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error)

	// Beat applies a heartbeat to the record that the instances share, as one atomic step. It works
	// while Redis is full.
	Beat(ctx context.Context, db int, beat Heartbeat) (BeatReply, error)
	// HasRules reports whether any instance has sent a Heartbeat.
	HasRules(ctx context.Context, db int) (bool, error)
	// WasFollowed reports whether any instance has sent a LeadClaim for a feed.
	WasFollowed(ctx context.Context, db int, feed string) (bool, error)
	// Proof returns the Facts that a SweepReport has stored under a Proof's Settings or Login digest, or "".
	Proof(ctx context.Context, db int, settings string) (facts string, err error)
}

// RuleDigests has the definition of each of an instance's rules in one Redis database, by name.
// A definition is a digest of the rule's settings, in letters and digits.
type RuleDigests map[string]string

// Off is the definition of a rule in shadow or bypass, which never sweeps.
const Off = "off"

// A Heartbeat says that an instance is running, and reports what has changed about its rules.
type Heartbeat struct {
	Rules RuleDigests
	// Alive is how long the instance counts as running, and keeps its sweeps, after this Heartbeat.
	Alive time.Duration
	// Roster and Version are from the last reply.
	Roster  string
	Version int
	// Reports leaves out the rules that have no news.
	Reports []SweepReport
	// Claim may be nil.
	Claim *LeadClaim
}

// A BeatReply is the answer to a Heartbeat.
type BeatReply struct {
	// RecordID is new each time that the record is created. It is empty while there is no record.
	RecordID string
	// Roster identifies the sets of rules that are running. It changes with the RecordID, and whenever a set starts or
	// stops. It is never empty.
	Roster string
	// IsRefused is set if the Heartbeat had an outdated Roster, and so has changed nothing. Sets then lists the record's
	// sets. An accepted Heartbeat makes the record forget the sets that have stopped.
	IsRefused bool
	Sets      []RuleSetState

	// Version changes whenever a SweepRecord does. Records has those of the instance's rules, by name.
	// It is nil if the Heartbeat had the same Version, and no reports.
	Version int
	Records map[string]SweepRecord
	// Lead answers the Claim.
	Lead LeadRecord
}

// A RuleSetState says whether any instance still runs with a set of rules.
type RuleSetState struct {
	Rules      RuleDigests
	HasStopped bool
}

// A LeadClaim takes or keeps the job of invalidating keys as a feed says, unless another instance has it.
type LeadClaim struct {
	// Instances share a leader and a checkpoint only if they have the same Feed and Rules. Rules is a
	// digest, in letters and digits. A checkpoint that is no longer claimed goes at the feed's next claim.
	Feed, Rules string
	// A TTL of zero gives up the lead.
	TTL time.Duration
	// The leader's Checkpoint, unless it is empty, replaces the saved one if that still equals Known.
	Known, Checkpoint string
}

// A LeadRecord is the result of a LeadClaim.
type LeadRecord struct {
	Leads bool
	// Saved is the checkpoint afterwards. If it is empty, Others has the feed's checkpoints for other Rules.
	Saved  string
	Others []string
}

// Urgency says whether readers wait for a sweep.
type Urgency int

// The urgencies, from the least.
const (
	NoSweep Urgency = iota
	// A BackgroundSweep holds up no hit.
	BackgroundSweep
	// Until an UrgentSweep has ended, each key is compared with its row before it is read.
	UrgentSweep
)

// RolledOut is a SweepReport's Forced once the last instance that did not serve the rule has gone.
const RolledOut = "the last instance without the rule has gone"

// A SweepReport is what an instance reports about one rule's sweeps. The rule may be another instance's.
type SweepReport struct {
	Rule    string
	Request Urgency
	// Forced says why the instances may have missed changes, or is empty. It requests an UrgentSweep,
	// unless the rule is new to the record, or within its Grace.
	Forced string
	// Grace counts from the first report of an instance that serves the rule. It ends early with a report of one that does not.
	// For RolledOut, it lasts until all instances have served the rule together.
	Grace time.Duration
	// Servers changes whenever Redis or the database restarts or is replaced, which also forces a sweep. It
	// is empty while the servers are unknown. LastServers is what the instance last reported, if anything.
	Servers, LastServers string

	// CanSweep is set if the instance would take a sweep that is owed.
	CanSweep bool
	// Swept reports a finished sweep: it is what SweepRecord.Requested was when the sweep began, or 0.
	// It counts only if the sweep was last assigned to this instance.
	Swept int
	Proof Proof
}

// A Proof is stored in Redis to show that a rule has worked, so that a later start can tell a changed database from a
// mistake in the rule. The zero value says nothing.
type Proof struct {
	// Settings is a digest of the rule's settings, and Facts is its key columns, as JSON.
	Settings, Facts string
	// Login is a digest of the login that the rule has worked with. Its Facts are "1".
	Login string
}

// A SweepRecord numbers the requests for sweeps of one rule. A request is for all the definitions
// of the rule that are in use, and each definition needs a sweep of its own.
type SweepRecord struct {
	// Requested is the number of the last request, and Urgent of the last urgent one. Swept is the
	// number of the last request that a sweep with the instance's definition has satisfied.
	Requested, Urgent, Swept int
	// IsAssigned is set if the instance is to sweep.
	IsAssigned bool
	// Forced says why this Heartbeat has forced a sweep, or is empty.
	Forced string
}

// Owed returns the urgency of the requests that no sweep has satisfied.
func (r SweepRecord) Owed() Urgency {
	switch {
	case r.Swept < r.Urgent:
		return UrgentSweep
	case r.Swept < r.Requested:
		return BackgroundSweep
	}
	return NoSweep
}
